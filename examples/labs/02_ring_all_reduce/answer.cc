// Lab 2. README.md in this folder has the task. Grade this file with: ./dev lab 2
#include "labs/02_ring_all_reduce/lab.h"

void lab::ring_all_reduce([[maybe_unused]] const lockstep::Group& world,
                          [[maybe_unused]] std::span<float> x) {
  // Cut x into a chunk for each rank.

  // First lap: pass chunks to the next rank, and add the ones that arrive.

  // Second lap: pass the finished chunks on, and keep the ones that arrive.
}

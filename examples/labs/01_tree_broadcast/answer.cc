// Lab 1. README.md in this folder has the task. Grade this file with: ./dev lab 1
#include "labs/01_tree_broadcast/lab.h"

void lab::tree_broadcast(const lockstep::Group& world, std::span<float> x, int root) {
  // This gives every rank the right values, but the root does all the sending.
  // Replace it with a tree.
  if (world.rank() == root) {
    for (int other = 0; other < world.size(); ++other) {
      if (other != root) world.send(x, other);
    }
  } else {
    world.recv(x, root);
  }
}

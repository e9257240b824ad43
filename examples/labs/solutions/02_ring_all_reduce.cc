#include "labs/02_ring_all_reduce/lab.h"

void lab::ring_all_reduce(const lockstep::Group& world, std::span<float> x) {
  const int n = world.size();
  const int next = (world.rank() + 1) % n;
  const int previous = (world.rank() + n - 1) % n;

  // A rank starts with the chunk of its own number. After that it always sends the chunk that it
  // has just received, which is one further back.
  const auto chunk_of_round = [&](int round) {
    const int index = (world.rank() + (2 * n) - round) % n;
    const lockstep::Range range = lockstep::share_of(std::ssize(x), n, index);
    return x.subspan(range.begin, range.size());
  };

  std::vector<float> received;
  for (int round = 0; round < n - 1; ++round) {
    const std::span<float> own = chunk_of_round(round + 1);
    received.resize(own.size());
    world.send_recv(chunk_of_round(round), next, received, previous);
    for (std::size_t i = 0; i < own.size(); ++i) own[i] += received[i];
  }
  for (int round = n - 1; round < 2 * (n - 1); ++round)
    world.send_recv(chunk_of_round(round), next, chunk_of_round(round + 1), previous);
}

#include "labs/01_tree_broadcast/lab.h"

void lab::tree_broadcast(const lockstep::Group& world, std::span<float> x, int root) {
  const int n = world.size();
  // Places count from the root, so the rest of the code need not know who that is.
  const int place = (world.rank() - root + n) % n;
  const auto rank_at = [&](int other_place) { return (other_place + root) % n; };

  // The first `holders` places have the values. Each passes them to one place that has not.
  for (int holders = 1; holders < n; holders *= 2) {
    if (place < holders) {
      if (place + holders < n) world.send(x, rank_at(place + holders));
    } else if (place < 2 * holders) {
      world.recv(x, rank_at(place - holders));
    }
  }
}

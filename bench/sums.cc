// The job in the course's pictures of a master and a ring: one sum of 1 MB.
//
//   sums master|ring
#include <string_view>

#include "labs/02_ring_all_reduce/lab.h"

namespace {

void through_master(const lockstep::Group& world, std::span<float> x) {
  if (world.rank() != 0) {
    world.send(x, 0);
    world.recv(x, 0);
    return;
  }
  std::vector<float> received(x.size());
  for (int worker = 1; worker < world.size(); ++worker) {
    world.recv(received, worker);
    for (std::size_t i = 0; i < x.size(); ++i) x[i] += received[i];
  }
  for (int worker = 1; worker < world.size(); ++worker) world.send(x, worker);
}

}  // namespace

int main(int argc, char** argv) {
  const bool is_ring = argc > 1 && std::string_view(argv[1]) == "ring";
  const auto sum = is_ring ? lab::ring_all_reduce : through_master;
  return lockstep::run(argc, argv, [&](lockstep::Group& world) {
    std::vector<float> x(250'000);
    sum(world, x);  // TCP is slow on a new connection, so the picture shows the second sum.
    world.barrier();
    sum(world, x);
  });
}

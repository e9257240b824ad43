#include <utility>

#include "lesson.h"

using namespace lockstep;

constexpr const char* about = R"(
Lesson 6: three ways to sum a large buffer, and what each costs.
It compares a master, a ring that passes whole buffers, and a reduce-scatter that
is followed by an all-gather. It counts the bytes of each, and measures its time.
)";

// Each method replaces x by the sum of all ranks' x. It may use the two rows of `spare`, each as
// long as x, so that allocating memory is not part of its time.

/// Rank 0 receives every worker's buffer, adds it to its own, and sends the sum to every worker.
void through_master(const Group& world, const View& x, const View& spare) {
  if (world.rank() != 0) {
    world.send(x, 0);
    world.recv(x, 0);
    return;
  }
  const View received = spare.select(0, 0);
  for (int worker = 1; worker < world.size(); ++worker) {
    world.recv(received, worker);
    x += received;
  }
  for (int worker = 1; worker < world.size(); ++worker) world.send(x, worker);
}

/// Every buffer travels round the ring, and each rank adds the ones that pass it.
void round_the_ring(const Group& world, const View& x, const View& spare) {
  const int next = (world.rank() + 1) % world.size();
  const int previous = (world.rank() + world.size() - 1) % world.size();
  View outgoing = copy(x, spare.select(0, 0));
  View incoming = spare.select(0, 1);
  for (int round = 1; round < world.size(); ++round) {
    world.send_recv(outgoing, next, incoming, previous);
    x += incoming;
    std::swap(outgoing, incoming);
  }
}

/// The buffer is cut into one chunk for each rank. Each rank gets the sum of its own chunk only,
/// and then the ranks exchange those sums.
void in_chunks(const Group& world, const View& x, const View& spare) {
  const View chunk = spare.select(0, 0).slice(0, 0, x.elements() / world.size());
  world.reduce_scatter(x, chunk);
  world.all_gather(chunk, x);
}

using Method = void(const Group& world, const View& x, const View& spare);

/// Sums x by `method` and counts the bytes. Then times the method, and prints a row of the table.
void measure(const Group& world, const char* name, Method& method, const View& x) {
  Tensor spare = Tensor::empty({2, x.elements()}, x.device());
  const CallLog log(world);
  method(world, x, spare);
  double most = static_cast<double>(log.bytes_sent()) / 1e6;
  double total = most;
  world.all_reduce(most, ReduceOp::max);
  world.all_reduce(total);

  Tensor zeros = Tensor::zeros(x.shape(), x.device());
  const double seconds = lesson::best_seconds_for(world, [&] { method(world, zeros, spare); });
  lesson::print_once(world, "%-26s %16.2f MB %13.2f MB %7.2f ms\n", name, most, total,
                     1000 * seconds);
}

int main(int argc, char** argv) {
  lesson::read_flags(argc, argv, about);
  const auto body = [](Group& world) {
    const int length = 250'000 / world.size() * world.size();  // So that the chunks are equal.
    const Tensor inputs = lesson::random({world.size(), length}, 1, world.device());
    Tensor x = Tensor::empty({3, length}, world.device());
    copy(inputs.select(0, world.rank()), x);  // A copy of this rank's input for each method.

    lesson::print_once(world, "%d ranks each have %d floats\n", world.size(), length);
    lesson::print_once(world, "%-26s %19s %16s %10s\n", "method", "busiest rank sends",
                       "all ranks send", "time");
    measure(world, "master", through_master, x.select(0, 0));
    measure(world, "ring of whole buffers", round_the_ring, x.select(0, 1));
    measure(world, "reduce_scatter, all_gather", in_chunks, x.select(0, 2));
    const Tensor alone = sum(inputs, 0);
    lesson::check(world, "all three sums", x, alone.view().broadcast_to(x.shape()));
  };
  return run(argc, argv, body, {.world_size = 4});
}

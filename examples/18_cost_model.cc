#include "lesson.h"

using namespace lockstep;

constexpr const char* about = R"(
Lesson 18: predicting how long a sum will take.
The lesson measures the latency and the bandwidth of messages between two ranks.
From those two figures it predicts the time that a master and a chunked ring need
for their messages, and prints each prediction beside a measurement.
)";

/// The cost model: a message takes a fixed time, and more time for each byte.
struct Link {
  double latency;    ///< In seconds.
  double bandwidth;  ///< In bytes a second.

  double seconds_for(double bytes) const { return latency + (bytes / bandwidth); }
};

/// The master receives n - 1 whole buffers, one after another, and then sends n - 1.
double predict_master(const Link& link, int n, double bytes) {
  return 2 * (n - 1) * link.seconds_for(bytes);
}

/// The ring has 2 (n - 1) rounds. In a round all ranks send at once, each an n-th of the buffer.
double predict_ring(const Link& link, int n, double bytes) {
  return 2 * (n - 1) * link.seconds_for(bytes / n);
}

// The model is about messages, so these functions send each method's messages and add nothing.

void there_and_back(const Group& world, const View& x) {
  if (world.rank() == 0) {
    world.send(x, 1);
    world.recv(x, 1);
  } else if (world.rank() == 1) {
    world.recv(x, 0);
    world.send(x, 0);
  }
}

void messages_of_master(const Group& world, const View& x) {
  if (world.rank() == 0) {
    for (int worker = 1; worker < world.size(); ++worker) world.recv(x, worker);
    for (int worker = 1; worker < world.size(); ++worker) world.send(x, worker);
  } else {
    world.send(x, 0);
    world.recv(x, 0);
  }
}

void messages_of_ring(const Group& world, const View& x) {
  const int n = world.size();
  const std::int64_t chunk = x.elements() / n;
  for (int round = 0; round < 2 * (n - 1); ++round)
    world.send_recv(x.slice(0, 0, chunk), (world.rank() + 1) % n, x.slice(0, chunk, 2 * chunk),
                    (world.rank() + n - 1) % n);
}

/// The seconds that `messages` takes for a buffer of `bytes`. A small buffer is so quick that it is
/// timed over several repeats.
double measure(const Group& world, void (*messages)(const Group&, const View&), int bytes) {
  Tensor x = Tensor::zeros({bytes / 4}, world.device());
  const int repeats = bytes < 100'000 ? 10 : 1;
  const auto repeat = [&] {
    for (int i = 0; i < repeats; ++i) messages(world, x);
  };
  return lesson::best_seconds_for(world, repeat) / repeats;
}

int main(int argc, char** argv) {
  lesson::read_flags(argc, argv, about);
  const auto body = [](Group& world) {
    const int n = world.size();
    if (n < 2) throw Error(ErrorKind::input, "this lesson is for 2 ranks or more");

    // The time of a tiny message is nearly all latency, and that of a large one nearly all bytes.
    constexpr int large = 1'000'000;
    const Link link{.latency = measure(world, there_and_back, 4) / 2,
                    .bandwidth = large / (measure(world, there_and_back, large) / 2)};
    lesson::print_once(world,
                       "measured between ranks 0 and 1: latency %.4f ms, bandwidth %.0f MB/s\n",
                       1000 * link.latency, link.bandwidth / 1e6);

    lesson::print_once(world, "%d ranks %25s %26s\n", n, "master", "chunked ring");
    lesson::print_once(world, "%7s %13s %11s %14s %11s\n", "bytes", "predicted", "measured",
                       "predicted", "measured");
    for (const int bytes : {400, 40'000, 400'000, 2'000'000}) {
      const double master = measure(world, messages_of_master, bytes);
      const double ring = measure(world, messages_of_ring, bytes);
      lesson::print_once(world, "%7d %10.3f ms %8.3f ms %11.3f ms %8.3f ms\n", bytes,
                         1000 * predict_master(link, n, bytes), 1000 * master,
                         1000 * predict_ring(link, n, bytes), 1000 * ring);
    }
  };
  return run(argc, argv, body, {.world_size = 4});
}

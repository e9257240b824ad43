#include <deque>
#include <string>

#include "lesson.h"

using namespace lockstep;

constexpr const char* about = R"(
Lesson 16: a pipeline schedule that needs less memory.
Four stages run one step of eight micro-batches, first in the order of lesson 12
(gpipe), and then with one forward and one backward pass in turn (1f1b). The lesson
counts the micro-batches that each stage holds, and measures the idle time. A sleep
stands in for a large stage's work: 10 ms going forward, and 20 ms going backward.
)";

constexpr int micro_batches = 8;
constexpr int rows = 12;  // In each micro-batch.

nn::Sequential make_stage() { return nn::Sequential(nn::Linear(6, 6), nn::Tanh()); }

/// The order of this stage's passes, with F for a forward pass and B for a backward pass.
std::string passes_of(const std::string& schedule, const Group& world) {
  if (schedule == "gpipe") return std::string(micro_batches, 'F') + std::string(micro_batches, 'B');
  // First give each later stage a micro-batch to work on. Then alternate.
  const int ahead = std::min(world.size() - 1 - world.rank(), micro_batches);
  std::string passes(ahead, 'F');
  for (int i = ahead; i < micro_batches; ++i) passes += "FB";
  return passes + std::string(ahead, 'B');
}

/// Sends one pass's result, and receives the next pass's input. A neighbour may be sending to this
/// stage at the same time, so a send followed by a receive would be the deadlock of lesson 8.
void exchange(const Group& world, const ConstView& result, int to, const View& input, int from) {
  const auto exists = [&](int rank) { return rank >= 0 && rank < world.size(); };
  if (exists(to) && exists(from)) return world.send_recv(result, to, input, from);
  if (exists(to)) world.send(result, to);
  if (exists(from)) world.recv(input, from);
}

/// What a stage must hold for a micro-batch, from its forward pass until its backward pass.
struct Held {
  int index;
  Tensor input;
  nn::Context context;
  ConstView output;
};

/// Adds this stage's gradient to `total`, and returns the most micro-batches that it held at once.
std::size_t run_step(const Group& world, const std::string& passes, const nn::Model& stage,
                     const lesson::Task& task, lesson::PretendWork& work, const View& total) {
  std::deque<Held> held;
  std::size_t most_held = 0;
  Tensor result;
  int to = -1;  // The rank that waits for `result`.
  for (int started = 0; const char pass : passes) {
    const int direction = pass == 'F' ? 1 : -1;
    Tensor input = Tensor::empty({rows, 6}, stage.device());
    exchange(world, result, to, input, /*from=*/world.rank() - direction);
    to = world.rank() + direction;

    const TraceRange range(pass == 'F' ? "forward" : "backward");
    work.sleep(pass == 'F' ? 10 : 20);
    if (pass == 'F') {
      if (world.rank() == 0)
        copy(task.x.reshape({micro_batches, rows, 6}).select(0, started), input);
      Held& newest = held.emplace_back(Held{started++, std::move(input), nn::Context(), {}});
      newest.output = stage.forward(newest.input, newest.context);
      result = clone(newest.output);
      most_held = std::max(most_held, held.size());
    } else {
      Held& oldest = held.front();
      if (world.rank() == world.size() - 1) {
        const ConstView labels = task.y.reshape({micro_batches, rows}).select(0, oldest.index);
        input = nn::CrossEntropy().compute(oldest.output, labels, oldest.context).gradient /
                (micro_batches * rows);
      }
      Tensor gradient = Tensor::empty(total.shape(), stage.device());
      result = clone(stage.backward_to_input(input, oldest.context, gradient));
      total += gradient;
      held.pop_front();  // This frees the micro-batch's activations.
    }
  }
  exchange(world, result, to, {}, /*from=*/-1);
  return most_held;
}

int main(int argc, char** argv) {
  auto flags = lesson::read_flags(
      argc, argv, about, {{"--schedule", "Run only one schedule: gpipe or 1f1b.", "NAME"}});
  std::vector<std::string> schedules{"gpipe", "1f1b"};
  if (flags.contains("--schedule")) {
    const std::string& chosen = flags["--schedule"];
    if (chosen != "gpipe" && chosen != "1f1b")
      lesson::refuse("--schedule must be gpipe or 1f1b, not '" + chosen + "'");
    schedules = {chosen};
  }
  const auto body = [&](Group& world) {
    // The whole model is here only for the check. Each stage has its part of those weights.
    nn::Sequential all_stages;
    for (int rank = 0; rank < world.size(); ++rank) all_stages.add(make_stage());
    const nn::Model alone(std::move(all_stages), 0, world.device());
    const Range own = share_of(alone.weights().elements(), world.size(), world.rank());
    nn::Model stage(make_stage(), 0, world.device());
    copy(alone.weights().slice(0, own.begin, own.end), stage.weights());
    const lesson::Task task(std::int64_t{micro_batches} * rows, world.device());
    Tensor expected = Tensor::empty(alone.weights().shape(), world.device());
    lesson::gradient_of(alone, task, {0, task.x.shape()[0]}, expected);

    for (const std::string& schedule : schedules) {
      const std::string passes = passes_of(schedule, world);
      Tensor gradient = Tensor::zeros({own.size()}, world.device());
      lesson::PretendWork work;
      std::size_t most_held = 0;
      const double seconds = lesson::seconds_for(
          world, [&] { most_held = run_step(world, passes, stage, task, work, gradient); });
      lesson::print_once(world,
                         "%s, with a sleep for the work of each pass: %.0f ms, %.0f%% idle\n",
                         schedule.c_str(), 1000 * seconds, work.percent_idle(world, seconds));
      lesson::print_each(world, "  stage %d ran %s, and held at most %zu of %d micro-batches\n",
                         world.rank(), passes.c_str(), most_held, micro_batches);
      lesson::check(world, "each stage's gradient", gradient,
                    expected.slice(0, own.begin, own.end));
    }
  };
  return run(argc, argv, body, {.world_size = 4});
}

// The little that the lessons share.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

#include <lockstep/lockstep.h>

namespace lesson {

/// Whether the lesson's one flag of its own is given. Any other but the job's is refused.
inline bool has_flag(int argc, char** argv, const std::string& flag) {
  bool found = false;
  for (const std::string_view argument : std::span(argv + 1, argc - 1)) {
    const std::string_view name = argument.substr(0, argument.find('='));
    found = found || argument == flag;
    if (!name.starts_with('-') || argument == flag || name == "--world-size" ||
        name == "--backend" || name == "--timeout")
      continue;
    std::exit(
        lockstep::refuse({lockstep::ErrorKind::input,
                          "the flags are " + flag + ", --world-size, --backend and --timeout"}));
  }
  return found;
}

inline void need_ranks(const lockstep::Group& world, int ranks) {
  if (world.size() == ranks) return;
  throw lockstep::Error(lockstep::ErrorKind::input,
                        "this lesson is for " + std::to_string(ranks) + " ranks");
}

/// Random numbers that are the same on every rank.
inline lockstep::Tensor random(const lockstep::Shape& shape, std::uint64_t seed,
                               lockstep::Device device) {
  lockstep::Tensor x = lockstep::Tensor::empty(shape, device);
  lockstep::RandomStream{seed}.normal(x);
  return x;
}

/// A task to learn: which of the first three of six numbers is the largest.
struct Task {
  Task(std::int64_t samples, lockstep::Device device)
      : x(random({samples, 6}, 1, device)), y(argmax(x.slice(1, 0, 3), 1)) {}

  lockstep::Tensor x;
  lockstep::Tensor y;
};

/// Writes what the samples `own` add to the gradient of the mean loss of all, and returns what they
/// add to that loss.
inline float gradient_of(const lockstep::nn::Model& model, const Task& task,
                         const lockstep::Range& own, const lockstep::View& gradient) {
  lockstep::nn::Context context;
  const auto samples = static_cast<float>(task.x.shape()[0]);
  const auto scores = model.forward(task.x.slice(0, own.begin, own.end), context);
  const auto [losses, slope] =
      lockstep::nn::CrossEntropy().compute(scores, task.y.slice(0, own.begin, own.end), context);
  slope /= samples;
  model.backward(slope, context, gradient);
  return sum(losses) / samples;
}

inline constexpr int steps = 50;
inline constexpr float learning_rate = 0.5;

/// Gradient descent on the whole task: what each parallel lesson must match.
inline void train_alone(lockstep::nn::Model& model, const Task& task) {
  lockstep::Tensor gradient = lockstep::Tensor::empty(model.weights().shape(), model.device());
  for (int step = 0; step < steps; ++step) {
    gradient_of(model, task, {0, task.x.shape()[0]}, gradient);
    model.weights() -= learning_rate * gradient;
  }
}

/// A collective. Fails the job unless `parallel` is close to `alone` on every rank.
inline void check(const lockstep::Group& world, const char* what,
                  const lockstep::ConstView& parallel, const lockstep::ConstView& alone) {
  if (parallel.shape() != alone.shape() || !(max(abs(parallel - alone)) < 1e-4))
    throw std::runtime_error(std::string(what) + ": not what one process gets");
  world.barrier();
  if (world.rank() == 0) std::printf("%s: as in one process, to 1e-4, on every rank\n", what);
}

}  // namespace lesson

// How long a job outlives a fault: the time from the fault to the exit of its last process.
//
//   fault-bench [ROUNDS]
//
// It starts itself, as four ranks, for each fault, and checks that the right cause was named. It
// also times a job that carries on: from the kill of rank 0 to the end of the next step.
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <functional>
#include <stdexcept>
#include <thread>

#include <fmt/format.h>

#include <lockstep/lockstep.h>

#include "base/os/process.h"
#include "base/text.h"
#include "tests/support/by_hand.h"
#include "tests/support/two_hosts.h"

namespace {

using lockstep::Group;
using lockstep::testing::JobByHand;
using lockstep::testing::Program;
using lockstep::testing::ProgramResult;
using lockstep::testing::TwoHosts;

constexpr int ranks = 4;

// The steady clock is the same in every process of a machine.
double now() {
  return lockstep::Seconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/// Rank 1 notes the time and runs `fault`, while all ranks all-reduce `bytes` again and again.
void during_all_reduces(Group& world, std::size_t bytes, const std::function<void()>& fault) {
  std::vector<float> x(bytes / sizeof(float));
  world.all_reduce(x);
  while (true) {
    const lockstep::Pending pending = world.all_reduce_async(x);
    if (world.rank() == 1) {
      // A large one takes most of a second.
      if (bytes > 1000) std::this_thread::sleep_for(std::chrono::milliseconds(100));
      fmt::print("{:.6f}\n", now());
      fault();
    }
    pending.wait();
  }
}

/// All ranks come to `mistake` together.
void after_barrier(Group& world, const std::function<void()>& mistake) {
  world.barrier();
  if (world.rank() == 1) fmt::print("{:.6f}\n", now());
  mistake();
  world.barrier();
}

struct Fault {
  std::string name;
  std::string expected;  ///< In the report.
  std::function<void(Group&)> body;
};

std::vector<Fault> faults() {
  constexpr std::size_t large = std::size_t{256} << 20;
  const auto throw_up = [] { throw std::runtime_error("planted"); };
  const auto die = [] { kill(getpid(), SIGKILL); };
  return {{"mismatch", "differ in the shape",
           [](Group& world) {
             std::vector<float> x(world.rank() == 1 ? 5 : 4);
             after_barrier(world, [&] { world.all_reduce(x); });
           }},
          {"early return", "rank 1 finished",
           [](Group& world) {
             after_barrier(world, [&] {
               if (world.rank() == 1) std::exit(0);
             });
           }},
          {"throw", "rank 1 threw",
           [=](Group& world) {
             after_barrier(world, [&] {
               if (world.rank() == 1) throw_up();
             });
           }},
          {"throw in a 256 MiB transfer", "rank 1 threw",
           [=](Group& world) { during_all_reduces(world, large, throw_up); }},
          {"kill", "SIGKILL", [=](Group& world) { during_all_reduces(world, 4, die); }},
          {"kill in a 256 MiB transfer", "SIGKILL",
           [=](Group& world) { during_all_reduces(world, large, die); }},
          {"deadlock", "deadlock",
           [](Group& world) {
             int x = 0;
             after_barrier(world, [&] { world.recv(x, (world.rank() + 1) % ranks); });
           }},
          {"frozen rank", "unresponsive",
           [](Group& world) { during_all_reduces(world, 4, [] { kill(getpid(), SIGSTOP); }); }},
          {"cut link", "unresponsive", [](Group& world) {
             world.barrier();
             fmt::print("running\n");
             while (true) world.barrier();
           }}};
}

/// Rank 0 notes the time and dies in step 50. The next rank 0 notes when its first step has ended.
void train_through_a_kill(Group& world) {
  namespace nn = lockstep::nn;
  const auto data = lockstep::read_data(world, {.path = "/usr/share/datasets/fashion-mnist"});
  nn::Model model(nn::make_mlp({{784, 256, 128, 10}}));
  nn::AdamW optimizer;
  const nn::CrossEntropy loss;
  lockstep::Trainer trainer(world, model, loss, optimizer, data.train, {.max_steps = 60});
  const bool is_first_job = lockstep::restarts_so_far() == 0;
  bool has_noted = world.rank() != 0;
  lockstep::detail::before_each_call(world, [&] {
    if (trainer.progress().steps < (is_first_job ? 49 : 50) || std::exchange(has_noted, true))
      return;
    fmt::print("{:.6f}\n", now());
    if (is_first_job) kill(getpid(), SIGKILL);
  });
  lockstep::TrainingRun(world).fit(trainer, data);
  lockstep::detail::before_each_call(world, {});
}

double time_to_next_step(bool by_hand) {
  const std::vector<std::string> command{lockstep::detail::own_executable(), "--fault", "regroup"};
  JobByHand job(ranks);
  if (by_hand) job.start_all(command);
  std::string out = by_hand ? "" : Program(command).wait().out;
  for (const ProgramResult& result : job.wait()) out += result.out;
  return std::stod(out.substr(out.find('\n'))) - std::stod(out);
}

void check_report(const Fault& fault, const ProgramResult& result) {
  if (result.status != 1 || result.err.find(fault.expected) == std::string::npos) {
    throw std::runtime_error(
        fmt::format("{}: status {}, with the report: {}", fault.name, result.status, result.err));
  }
}

double time_on_one_host(const Fault& fault, const std::vector<std::string>& command) {
  const ProgramResult result = Program(command).wait();
  const double end = now();
  check_report(fault, result);
  return end - std::stod(result.out);
}

double time_cut_link(const Fault& fault, const std::vector<std::string>& command) {
  const TwoHosts hosts;
  JobByHand job(ranks, {{"MASTER_ADDR", TwoHosts::ipv4(0)}});
  for (int rank = 0; rank < ranks; ++rank) job.start(rank, hosts.on(rank / 2, command));
  for (int rank = 0; rank < ranks; ++rank) job[rank].await_output("running");
  const double start = now();
  hosts.cut_link();
  const std::vector<ProgramResult> results = job.wait();
  const double end = now();
  for (const int rank : {0, 2, 3}) check_report(fault, results[rank]);
  return end - start;
}

void print_row(const std::string& name, int rounds, const std::function<double()>& measure) {
  std::vector<double> times(rounds);
  std::ranges::generate(times, measure);
  std::ranges::sort(times);
  fmt::print("{:<30}{:>10.2f}{:>10.2f}\n", name, times[rounds / 2], times.back());
  std::fflush(stdout);
}

void measure_all(int rounds) {
  fmt::print("{:<30}{:>10}{:>10}\n", "fault", "median s", "worst s");
  for (const Fault& fault : faults()) {
    const bool needs_hosts = fault.name == "cut link";
    if (needs_hosts && !TwoHosts::possible()) {
      fmt::print("{:<30}skipped: needs root, for network namespaces\n", fault.name);
      continue;
    }
    const std::vector<std::string> command{lockstep::detail::own_executable(), "--fault",
                                           fault.name};
    print_row(fault.name, rounds, [&] {
      return needs_hosts ? time_cut_link(fault, command) : time_on_one_host(fault, command);
    });
  }
  print_row("kill to next step, launched", rounds, [] { return time_to_next_step(false); });
  print_row("kill to next step, by hand", rounds, [] { return time_to_next_step(true); });
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc == 3) {
    if (std::string_view(argv[2]) == "regroup")
      return lockstep::run(argc, argv, train_through_a_kill,
                           {.world_size = ranks, .min_world_size = 3});
    for (const Fault& fault : faults()) {
      if (fault.name == argv[2])
        return lockstep::run(argc, argv, fault.body, {.world_size = ranks});
    }
  }
  const int rounds = argc == 1 ? 3 : lockstep::detail::parse_number<int>(argv[1]).value_or(0);
  if (argc > 2 || rounds < 1) throw std::runtime_error("usage: fault-bench [ROUNDS]");
  measure_all(rounds);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "fault-bench: %s\n", error.what());
  return 1;
}

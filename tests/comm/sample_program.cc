// A user's program, for tests of how jobs start and end. Its first argument picks what it does.
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <iostream>
#include <map>
#include <stdexcept>
#include <string>

#include <lockstep/comm/comm.h>

namespace {

using lockstep::Group;

void sum(Group& world) {
  int total = world.rank();
  world.all_reduce(total);
  std::cout << "rank " << world.rank() << " of " << world.size() << " has " << total << '\n';
}

void hello(Group& world) { std::cout << "rank " << world.rank() << " of " << world.size() << '\n'; }

/// Counts by all-reduce while the launcher, and so the coordinator, is frozen.
void count(Group& world) {
  world.barrier();
  if (world.rank() == 0) kill(getppid(), SIGSTOP);
  int total = 0;
  for (int round = 0; round < 100; ++round) {
    int one = 1;
    world.all_reduce(one);
    total += one;
  }
  if (world.rank() == 0) kill(getppid(), SIGCONT);
  std::cout << "counted to " << total << '\n';
}

/// Long lines in many small pieces, on both streams.
void chatter(Group& world) {
  const char letter = static_cast<char>('a' + world.rank());
  for (int line = 0; line < 20; ++line) {
    std::ostream& out = line % 2 == 0 ? std::cout : std::cerr;
    for (int piece = 0; piece < 100; ++piece) out << std::string(100, letter) << std::flush;
    out << '\n';
  }
  std::cout << std::string(10000, letter);
}

void throw_on_last_rank(Group& world) {
  if (world.rank() == world.size() - 1) throw std::out_of_range("the shelf is empty");
  world.barrier();
}

void loop(Group& world) {
  world.barrier();
  std::cout << "pid " << getpid() << " is rank " << world.rank() << '\n';
  world.barrier();
  if (world.rank() == 0) std::cout << "looping\n";
  for (int round = 0; round < 6000; ++round) {
    world.barrier();
    usleep(10000);
  }
}

void echo(Group& world) {
  std::string word = "nothing";
  std::cin >> word;
  std::cout << "rank " << world.rank() << " read " << word << '\n';
}

void exit_early(Group& world) {
  world.barrier();
  std::exit(0);
}

void drop_a_failed_handle(Group& world) {
  std::vector<int> x(1 + world.rank());
  const lockstep::Pending dropped = world.all_reduce_async(x);
}

/// The last rank forks a helper, and is killed while that still lives.
void fork_and_die(Group& world) {
  if (world.rank() == world.size() - 1) {
    if (fork() == 0) {
      sleep(5);
      _exit(0);
    }
    std::raise(SIGKILL);
  }
  world.barrier();
}

/// A forked child tries each kind of handle, and then lets the last error leave the rank's body.
void fork_and_call(Group& world, lockstep::Store& store) {
  int in_flight = 1;
  const lockstep::Pending pending = world.all_reduce_async(in_flight);
  if (fork() == 0) {
    for (const auto& call :
         std::vector<std::function<void()>>{[&] { pending.wait(); }, [&] { store.add("count", 1); },
                                            [&] { world.subgroup({0, 1, 2}); }}) {
      try {
        call();
      } catch (const lockstep::Error&) {
        std::cout << "refused\n";
      }
    }
    int stray = 1000;
    world.all_reduce(stray);
  }
  int status = 0;
  wait(&status);
  std::cout << "the child exited with " << WEXITSTATUS(status) << '\n';
  pending.wait();
  sum(world);
}

/// Two phases, each with a StopSignal. A signal comes after the first one's last poll.
void phases(Group& world) {
  for (int phase = 0; phase < 2; ++phase) {
    lockstep::StopSignal signal(world);
    for (int step = 0; step < (phase == 0 ? 3 : 3000); ++step, usleep(10000)) {
      if (signal.poll() != 0) signal.stop("Nothing to save.");
    }
    if (phase == 0 && world.rank() == 1) std::raise(SIGTERM);
  }
  std::cout << "ran to the end\n";
}

void save_slowly(Group& world) {
  lockstep::StopSignal signal(world);
  std::raise(SIGXCPU);
  usleep(1'200'000);
  std::raise(SIGXCPU);
  if (signal.poll() != 0) signal.stop("Saved.");
}

void handle_a_warning(Group& world) {
  static volatile std::sig_atomic_t handled = 0;
  std::signal(SIGUSR1, [](int) { handled = 1; });
  lockstep::StopSignal signal(world);
  std::raise(SIGUSR1);
  std::cout << "handled " << handled << ", polled " << signal.poll() << '\n';
}

/// Once around the ring, and then twice from the last rank to the first, in a group of their own.
void messages(Group& world) {
  int x = 0;
  int y = 0;
  world.send_recv(x, (world.rank() + 1) % 3, y, (world.rank() + 2) % 3);
  const Group ends = world.subgroup({2, 0});
  for (int i = 0; i < 2 && ends.is_member(); ++i)
    ends.rank() == 0 ? ends.send(x, 1) : ends.recv(y, 0);
}

/// Every rank but the last leaves at once; that one then uses the store.
void linger(Group& world, lockstep::Store& store) {
  if (world.rank() + 1 < world.size()) return;
  usleep(500000);
  std::cout << "the store still counts: " << store.add("late", 1) << '\n';
}

/// Rank 1 is killed, and the others form a smaller job at `port`.
void regroup(const char* port) {
  int rank = 0;
  {
    lockstep::Job job;
    rank = job.world().rank();
    try {
      job.world().barrier();
      if (rank == 1) std::raise(SIGKILL);
      job.world().barrier();
    } catch (const lockstep::Error& error) {
      std::cout << "lost rank " << error.ranks().at(0) << '\n';
    }
  }
  setenv("RANK", rank == 0 ? "1" : "0", 1);
  setenv("WORLD_SIZE", "2", 1);
  setenv("MASTER_PORT", port, 1);
  lockstep::Job job;
  sum(job.world());
}

}  // namespace

// An exception that leaves main is one of the things under test.
int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  const std::map<std::string, void (*)(Group&)> bodies{{"sum", sum},
                                                       {"drop", drop_a_failed_handle},
                                                       {"fork", fork_and_die},
                                                       {"hello", hello},
                                                       {"messages", messages},
                                                       {"own-handler", handle_a_warning},
                                                       {"phases", phases},
                                                       {"warned-twice", save_slowly},
                                                       {"count", count},
                                                       {"chatter", chatter},
                                                       {"throw", throw_on_last_rank},
                                                       {"loop", loop},
                                                       {"echo", echo},
                                                       {"exit", exit_early}};
  const std::string what = argc > 1 ? argv[1] : "sum";
  if (what == "linger") return lockstep::run(argc, argv, linger);
  if (what == "fork-and-call") return lockstep::run(argc, argv, fork_and_call, {.world_size = 3});
  if (what == "restartable") {
    if (std::getenv("LOCKSTEP_RANK") != nullptr && lockstep::restarts_so_far() == 0) {
      std::cout << "slow to join" << '\n' << std::flush;
      sleep(50);
    }
    return lockstep::run(argc, argv, sum, {.world_size = 2, .max_restarts = 1});
  }
  if (what == "job") {
    lockstep::Job job;
    bodies.at(argv[2])(job.world());
    return 0;
  }
  if (what == "regroup") {
    regroup(argv[2]);
    return 0;
  }
  if (what == "twice") return lockstep::run(argc, argv, sum) + lockstep::run(argc, argv, sum);
  return lockstep::run(argc, argv, bodies.at(what), {.world_size = 3});
}

#include <iostream>

#include "lesson.h"

using namespace lockstep;

constexpr const char* about = R"(
Lesson 8: ranks that wait for each other for ever.
Three ranks pass a number round a ring. Each sends first, and a send waits for
its receive, so no rank ever receives. The lesson ends with Lockstep's report of
the deadlock, and with exit status 1.
)";

int main(int argc, char** argv) {
  const auto flags = lesson::read_flags(
      argc, argv, about,
      {{"--fixed", "Use send_recv, which sends and receives at the same time."}});
  const bool fixed = flags.contains("--fixed");
  const auto body = [&](Group& world) {
    const int next = (world.rank() + 1) % world.size();
    const int previous = (world.rank() + world.size() - 1) % world.size();
    const int own = 10 * world.rank();
    int received = 0;
    if (fixed) {
      world.send_recv(own, next, received, previous);
    } else {
      lesson::print_once(world,
                         "Every rank sends first. After a second, Lockstep looks for the cause.\n");
      world.send(own, next);
      world.recv(received, previous);
    }
    std::cout << "rank " << world.rank() << " got " << received << " from rank " << previous
              << '\n';
  };
  return run(argc, argv, body, {.world_size = 3});
}

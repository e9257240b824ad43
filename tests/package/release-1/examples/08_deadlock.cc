// Three ranks pass a number round a ring. Each sends first, and a send waits for its receive, so
// nobody ever receives. This lesson ends with Lockstep's report, and exit status 1.
//
// --fixed: send_recv does both at once.
#include <iostream>

#include "lesson.h"

using namespace lockstep;

int main(int argc, char** argv) {
  const bool fixed = lesson::has_flag(argc, argv, "--fixed");
  const auto body = [&](Group& world) {
    const int next = (world.rank() + 1) % world.size();
    const int previous = (world.rank() + world.size() - 1) % world.size();
    const int own = 10 * world.rank();
    int received = 0;
    if (fixed) {
      world.send_recv(own, next, received, previous);
    } else {
      if (world.rank() == 0)
        std::cout << "Everyone sends first. Lockstep takes a second to be sure:\n";
      world.send(own, next);
      world.recv(received, previous);
    }
    std::cout << "rank " << world.rank() << " got " << received << " from rank " << previous
              << '\n';
  };
  return run(argc, argv, body, {.world_size = 3});
}

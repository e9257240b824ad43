// The shortest job, for timing start and exit.
#include <lockstep/comm/comm.h>

int main(int argc, char** argv) {
  return lockstep::run(argc, argv, [](lockstep::Group& world) { world.barrier(); });
}

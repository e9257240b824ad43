// Finding the processes of a running `sample_program loop`.
#pragma once

#include <map>
#include <sstream>
#include <string>

#include "tests/support/expect.h"

namespace lockstep::testing {

/// By rank, from lines like "pid 12 is rank 0".
inline std::map<int, int> pids_in(const std::string& output) {
  std::map<int, int> pids;
  for (const std::string& line : lines_of(output)) {
    std::string word;
    int pid = 0;
    int rank = 0;
    if (std::istringstream(line) >> word >> pid >> word >> word >> rank) pids[rank] = pid;
  }
  return pids;
}

inline std::map<int, int> await_pids(Program& program, int world_size) {
  for (int rank = 0; rank < world_size; ++rank)
    program.await_output("is rank " + std::to_string(rank) + "\n");
  return pids_in(program.out());
}

/// Whether the process is gone, or a zombie, within ten seconds.
inline bool ends_soon(int pid) {
  for (int look = 0; look < 1000; ++look) {
    const std::string status = read_file("/proc/" + std::to_string(pid) + "/status");
    if (status.empty() || occurrences(status, "State:\tZ") > 0) return true;
    sleep_for(0.01);
  }
  return false;
}

}  // namespace lockstep::testing

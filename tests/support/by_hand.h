// Starting ranks as a person would, from RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT.
#pragma once

#include <deque>
#include <string>
#include <vector>

#include <lockstep/testing/program.h>

#include "base/os/descriptor.h"

namespace lockstep::testing {

/// A port that the kernel hands to nobody else, but that a job can still listen on.
class ReservedPort {
 public:
  ReservedPort();
  int number() const;

 private:
  detail::Descriptor socket_;
};

class JobByHand {
 public:
  /// `shared` is every rank's, and overrides the usual variables.
  explicit JobByHand(int world_size, Program::Environment shared = {});

  int port() const { return port_.number(); }

  /// `own` overrides the rest, for this process alone.
  Program& start(int rank, const std::vector<std::string>& command, Program::Environment own = {});
  void start_all(const std::vector<std::string>& command);

  /// In the order started.
  Program& operator[](int index) { return processes_.at(index); }
  std::vector<ProgramResult> wait();

 private:
  int world_size_;
  ReservedPort port_;
  Program::Environment shared_;
  std::deque<Program> processes_;
};

}  // namespace lockstep::testing

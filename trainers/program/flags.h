#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/trainers/trainer.h>

namespace lockstep::program {

/// The trainer's command line, checked. The flags of the job itself are left to `lockstep::run`.
struct Flags {
  std::optional<std::string> help;  ///< The text to show, if it was asked for.
  std::optional<Device> device;
  std::optional<std::string> data;
  std::vector<std::int64_t> hidden;
  std::string activation;
  float dropout = 0;
  std::string optimizer;
  double momentum = 0;
  double weight_decay = 0;
  TrainerOptions training;
  bool json = false;
};

/// Throws an Error of kind `input` that names the flag, and quotes the value.
Flags parse_flags(int argc, const char* const* argv);

}  // namespace lockstep::program

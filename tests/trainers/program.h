// The trainer program, as a user runs it.
#pragma once

#include <nlohmann/json.hpp>

#include "tests/support/expect.h"

namespace lockstep::testing {

using nlohmann::json;

inline std::vector<std::string> trainer_command(const std::string& flags) {
  return {"sh", "-c", "exec $0 " + flags, built("bin/trainer")};
}

inline ProgramResult trainer(const std::string& flags) {
  return Program(trainer_command(flags)).wait(Seconds(280));
}

inline json result_of(const std::string& flags) {
  const ProgramResult result = trainer(flags + " --json");
  EXPECT_EQ(result.status, 0) << result.err;
  EXPECT_EQ(lines_of(result.out).size(), 1);
  return json::parse(result.out);
}

}  // namespace lockstep::testing

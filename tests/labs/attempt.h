// Each file here is an answer to a lab that makes the one mistake that the variable ATTEMPT names.
#pragma once

#include <cstdlib>
#include <string_view>

inline bool attempt(std::string_view name) {
  const char* const chosen = std::getenv("ATTEMPT");
  return chosen != nullptr && name == chosen;
}

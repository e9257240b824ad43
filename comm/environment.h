#pragma once

#include <cstdlib>
#include <optional>
#include <string>

namespace lockstep::detail {

/// An environment variable, unless it is unset or empty.
inline std::optional<std::string> variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

}  // namespace lockstep::detail

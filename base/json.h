// For the readers of users' files. A library that includes this must link lockstep_json.
#pragma once

#include <algorithm>
#include <string_view>

#include <nlohmann/json.hpp>

#include "base/errors.h"

namespace lockstep::detail {

inline bool is_deeper_than(const nlohmann::json& value, int depth) {
  if (!value.is_structured()) return false;
  return depth == 0 || std::ranges::any_of(value, [&](const nlohmann::json& part) {
           return is_deeper_than(part, depth - 1);
         });
}

/// Like json::parse, but it refuses a value so deep that a copy of it could overflow the stack.
/// The parser's callback could do that too, but it takes quadratic time on a long list of objects.
inline nlohmann::json parse_json(std::string_view text, std::string_view name) {
  nlohmann::json value = nlohmann::json::parse(text);
  if (is_deeper_than(value, 20)) bad_input("{} is damaged: it nests too deeply", name);
  return value;
}

}  // namespace lockstep::detail

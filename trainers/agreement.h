#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <lockstep/comm/group.h>

namespace lockstep::detail {

/// Named values, such as {"batch size", "256"}. Values are short.
using Facts = std::vector<std::pair<std::string_view, std::string>>;

/// A collective. If members differ in a fact, all throw the same Error of kind `mismatch`, which
/// says who has what and ends with `advice`.
void check_agreement(const Group& group, const Facts& facts, std::string_view advice);

/// A hash of the bytes, as 16 hex digits.
std::string fingerprint(const ConstBuffer& buffer);

}  // namespace lockstep::detail

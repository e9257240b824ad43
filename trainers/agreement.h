#pragma once

#include <string>
#include <utility>
#include <vector>

#include <lockstep/comm/group.h>

namespace lockstep::detail {

/// A collective. The world ranks, in rising order, of the members that pass true.
std::vector<int> ranks_where(const Group& group, bool holds);

/// Named values, such as {"batch size", "256"}. Values are short.
using Facts = std::vector<std::pair<std::string, std::string>>;

/// A collective. If members differ in a fact, all throw the same Error of kind `mismatch`, which
/// says who has what and ends with `advice`.
void check_agreement(const Group& group, const Facts& facts, std::string_view advice);

}  // namespace lockstep::detail

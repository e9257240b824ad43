#pragma once

#include <string_view>

#include "comm/group/operation.h"

namespace lockstep::detail {

/// Throws an Error of kind `argument`, with the caller's file and line, for anything that one
/// member can see to be wrong by itself. Backends rely on this and check nothing. Returns the
/// device of the buffers.
Device validate(const Operation& operation);

/// The same for the member list of a subgroup of `parent`.
void validate_subgroup(const Membership& parent, const std::vector<int>& ranks,
                       std::source_location where);

/// Throws unless `rank`, the argument called `role`, counts within `group`.
void check_rank(const Membership& group, int rank, std::string_view role);

/// Such as "main.cc:12".
std::string name_place(std::source_location where);

}  // namespace lockstep::detail

#pragma once

#include <string>
#include <vector>

namespace lockstep::detail {

/// What a reader decided or left out, as warnings for the user.
using Notes = std::vector<std::string>;

}  // namespace lockstep::detail

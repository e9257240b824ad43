#pragma once

#include <string>

namespace lockstep::program {

/// The libraries know nothing of flags, so their messages name options as C++ does. This puts the
/// trainer's flags in their place: "DataRequest::missing = fill" becomes "--missing fill".
std::string with_flags(std::string message);

}  // namespace lockstep::program

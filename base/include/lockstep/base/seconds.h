#pragma once

#include <chrono>

namespace lockstep {

/// A length of time. Any `std::chrono` duration converts to it.
using Seconds = std::chrono::duration<double>;

}  // namespace lockstep

// Records of a TensorBoard event file, which is nothing but such records end to end.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace lockstep::detail {

/// The first. Times are seconds since 1970.
std::string tensorboard_start(double time);

std::string tensorboard_scalars(double time, std::int64_t step,
                                const std::map<std::string, double>& values);

}  // namespace lockstep::detail

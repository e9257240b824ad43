#pragma once

#include "base/text.h"
#include "data/arrays/array.h"

namespace lockstep::detail {

/// Puts the channels of `x` last, and returns its images' [height, width, channels]. They must be
/// the `wanted` ones, unless that has no axes.
Shape arrange_images(Array& x, const Shape& wanted, Warnings& warnings);

}  // namespace lockstep::detail

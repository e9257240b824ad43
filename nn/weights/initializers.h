#pragma once

#include "nn/weights/slices.h"

namespace lockstep::detail {

/// Fills `out` with a parameter's elements from `first` on.
using ReadRun = std::function<void(std::int64_t first, const View& out)>;

/// The first value of a parameter. Lockstep's own initializers can compute any run of it alone, so
/// the whole is never made. Any other initializer runs now, and its result is kept.
ReadRun initial_value(const nn::Initializer& initializer, const Shape& shape,
                      const RandomStream& random);

/// Fills `own` with the elements at that patch of a parameter.
void read_patch(const ReadRun& read, const Patch& patch, const View& own);

}  // namespace lockstep::detail

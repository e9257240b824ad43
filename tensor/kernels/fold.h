// Reductions of packed arrays, on either device. On a GPU they only queue their work.
#pragma once

#include <lockstep/base/buffer.h>

namespace lockstep::detail {

/// A packed array as [before, length, after], around one axis.
struct Around {
  static Around all(std::int64_t elements) { return {1, elements, 1}; }

  static Around axis(const Shape& shape, int axis) {
    Around around{1, shape[axis], 1};
    for (int other = 0; other < shape.axes(); ++other) {
      if (other < shape.resolve(axis)) around.before *= shape[other];
      if (other > shape.resolve(axis)) around.after *= shape[other];
    }
    return around;
  }

  std::int64_t before;
  std::int64_t length;
  std::int64_t after;
};

enum class Fold : std::uint8_t { sum, norm, min, max };

/// `out` is [before, after].
void fold(Fold kind, const float* in, const Around& around, float* out, Device device);

/// The position of the first largest element of each line, or of its first NaN.
void find_largest(const float* in, const Around& around, std::int64_t* out, Device device);

}  // namespace lockstep::detail

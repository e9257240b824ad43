#pragma once

#include <cstdint>

#include <lockstep/comm/shape.h>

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

}  // namespace lockstep::detail

// How the built-in layers check their sizes and inputs, and put them in the form that kernels take.
#pragma once

#include <cmath>
#include <optional>
#include <string_view>

#include <lockstep/nn/layer.h>

#include "base/errors.h"

namespace lockstep::nn {

inline std::int64_t checked_width(std::int64_t width, std::string_view layer) {
  if (width < 1) detail::bad_argument("{} needs a width of at least 1, not {}", layer, width);
  return width;
}

/// A Linear's initial weights are within this of 0.
inline float fan_in_bound(std::int64_t inputs) { return 1 / std::sqrt(static_cast<float>(inputs)); }

inline Initializer fan_in_uniform(std::int64_t inputs) {
  return init::uniform(-fan_in_bound(inputs), fan_in_bound(inputs));
}

inline std::optional<ConstView> value_of(const Parameter* bias) {
  return bias == nullptr ? std::nullopt : std::optional(bias->value());
}

/// Throws unless `input` is [samples, ..., n], with n the last length of `weight`.
inline void check_features(const ConstView& input, const Shape& weight, std::string_view layer) {
  if (input.shape().axes() < 2 || input.shape()[-1] != weight[-1]) {
    detail::bad_argument(
        "{} with a weight of shape {} needs an input of shape [n, ..., {}], not {}", layer,
        to_string(weight), weight[-1], to_string(input.shape()));
  }
}

/// The elements of the gradient of an output of that shape. A kernel would read beyond the end of a
/// smaller gradient, so this throws if the shapes differ.
inline const float* gradient_for(const Shape& output, const ConstView& gradient) {
  if (gradient.shape() != output) {
    detail::bad_argument("a layer's output has shape {}, but its gradient has shape {}",
                         to_string(output), to_string(gradient.shape()));
  }
  return elements_of(gradient);
}

/// `x` itself, or a copy that has no gaps.
inline ConstView packed(const ConstView& x, Context& context) {
  if (x.packed()) return x;
  return x.dtype() == DType::int64 ? context.keep(clone(x)) : copy(x, context.allocate(x.shape()));
}

/// Joins all axes but the last.
template <bool Writable>
BasicView<Writable> as_rows(const BasicView<Writable>& x) {
  return x.reshape({x.elements() / x.shape()[-1], x.shape()[-1]});
}

}  // namespace lockstep::nn

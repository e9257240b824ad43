#include <algorithm>
#include <cmath>

#include <Eigen/Core>

#include <lockstep/tensor/ops.h>

#include "tensor/kernels/cuda/kernels.h"
#include "tensor/operands.h"

namespace lockstep {
namespace {

using detail::Around;
using detail::bad_argument;
using detail::gpu::Fold;
using Line = Eigen::Map<const Eigen::ArrayXf>;
using Columns =
    Eigen::Map<const Eigen::Array<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>>;
using WritableLine = Eigen::Map<Eigen::ArrayXf>;

/// The sum of `term(element)`. Eigen's own `sum` starts its vectors at the first aligned address,
/// so its rounding depends on where the array lies. This one adds fixed lanes in fixed blocks, and
/// the blocks in double precision.
template <class Term>
double add_up(const Line& line, Term term) {
  constexpr Eigen::Index lanes = 16;
  constexpr Eigen::Index block = 64 * lanes;
  const Eigen::Index whole = line.size() / lanes * lanes;
  double total = 0;
  for (Eigen::Index begin = 0; begin < whole; begin += block) {
    Eigen::Array<float, lanes, 1> partial = Eigen::Array<float, lanes, 1>::Zero();
    for (Eigen::Index i = begin; i < std::min(begin + block, whole); i += lanes) {
      partial += term(line.segment<lanes>(i));
    }
    for (const float lane : partial) total += lane;
  }
  for (Eigen::Index i = whole; i < line.size(); ++i) total += term(line[i]);
  return total;
}

// A reduction says how to reduce one line, and how to reduce each column of a matrix.

struct Sum {
  static constexpr const char* name = "sum";
  static constexpr bool needs_elements = false;
  static constexpr Fold on_gpu = Fold::sum;

  static float of(const Line& line) {
    return static_cast<float>(add_up(line, [](const auto& x) { return x; }));
  }
  static void of_columns(const Columns& x, WritableLine& results) {
    // A strip of columns at a time, so that double totals fit on the stack. Rows go in blocks.
    constexpr Eigen::Index strip = 256;
    constexpr Eigen::Index block = 64;
    for (Eigen::Index first = 0; first < x.cols(); first += strip) {
      const Eigen::Index width = std::min(strip, x.cols() - first);
      Eigen::Array<double, Eigen::Dynamic, 1, Eigen::ColMajor, strip> totals =
          Eigen::ArrayXd::Zero(width);
      auto partial = results.segment(first, width);
      for (Eigen::Index begin = 0; begin < x.rows(); begin += block) {
        partial = 0;
        for (Eigen::Index row = begin; row < std::min(begin + block, x.rows()); ++row)
          partial += x.row(row).segment(first, width).transpose();
        totals += partial.cast<double>();
      }
      partial = totals.cast<float>();
    }
  }
};

struct Norm {
  static constexpr const char* name = "norm";
  static constexpr bool needs_elements = false;
  static constexpr Fold on_gpu = Fold::norm;

  static float of(const Line& line) {
    return static_cast<float>(std::sqrt(add_up(line, [](const auto& x) { return x * x; })));
  }
  static void of_columns(const Columns& x, WritableLine& results) {
    for (Eigen::Index column = 0; column < x.cols(); ++column) {
      double total = 0;
      for (const float value : x.col(column)) total += value * value;
      results[column] = static_cast<float>(std::sqrt(total));
    }
  }
};

template <bool Largest>
struct Extreme {
  static constexpr const char* name = Largest ? "max" : "min";
  static constexpr bool needs_elements = true;
  static constexpr Fold on_gpu = Largest ? Fold::max : Fold::min;
  static float pick(float a, float b) { return detail::extreme_of<Largest>(a, b); }
  static float of(const Line& line) {
    return line.redux([](float a, float b) { return pick(a, b); });
  }
  static void of_columns(const Columns& x, WritableLine& results) {
    results = x.row(0).transpose();
    for (const auto& row : x.rowwise())
      results = results.binaryExpr(row.transpose(), [](float a, float b) { return pick(a, b); });
  }
};

/// `x` itself if it is packed, else a packed copy.
class Packed {
 public:
  explicit Packed(const ConstView& x)
      : copy_(x.packed() ? Tensor() : clone(x)),
        data_(x.packed() ? x.data<float>() : copy_.data()) {}
  const float* data() const { return data_; }
  Line line(std::int64_t begin, std::int64_t length) const { return {data_ + begin, length}; }

 private:
  Tensor copy_;
  const float* data_;
};

template <class Reduction>
void check_length(std::int64_t length, const Shape& shape) {
  if (Reduction::needs_elements && length == 0) {
    bad_argument("there is no {} of no elements, in shape {}", Reduction::name, to_string(shape));
  }
}

float reduce_on_gpu(Fold fold, const ConstView& x) {
  Tensor result = Tensor::empty({}, Device::cuda);
  detail::gpu::reduce(fold, Packed(x).data(), Around::all(x.elements()), result.data());
  return result.to(Device::cpu).at({});
}

template <class Reduction>
float reduce(const ConstView& x) {
  check_length<Reduction>(x.elements(), x.shape());
  if (x.device() == Device::cuda) return reduce_on_gpu(Reduction::on_gpu, x);
  return Reduction::of(Packed(x).line(0, x.elements()));
}

template <class Reduction>
Tensor reduce(const ConstView& x, int axis);

template <class Reduction>
View reduce(const ConstView& x, int axis, const View& out) {
  if (out.shape() != x.shape().without(axis) && out.shape() != x.shape().with(axis, 1)) {
    bad_argument("the {} of shape {} along axis {} does not fit shape {}", Reduction::name,
                 to_string(x.shape()), axis, to_string(out.shape()));
  }
  detail::check_same_device(x, out);
  auto* const results = out.data<float>();
  if (!out.packed() || detail::share_memory(x, out)) {
    const Tensor apart = reduce<Reduction>(x, axis);
    return copy(apart.reshape(out.shape()), out);
  }
  const Around around = Around::axis(x.shape(), axis);
  const auto [before, length, after] = around;
  check_length<Reduction>(length, x.shape());
  const Packed packed(x);
  if (out.device() == Device::cuda) {
    detail::gpu::reduce(Reduction::on_gpu, packed.data(), around, results);
    return out;
  }
  for (std::int64_t outer = 0; outer < before; ++outer) {
    if (after == 1) {
      results[outer] = Reduction::of(packed.line(outer * length, length));
      continue;
    }
    WritableLine line(results + (outer * after), after);
    Reduction::of_columns(Columns(packed.line(outer * length * after, 0).data(), length, after),
                          line);
  }
  return out;
}

template <class Reduction>
Tensor reduce(const ConstView& x, int axis) {
  Tensor out = Tensor::empty(x.shape().without(axis), x.device());
  reduce<Reduction>(x, axis, out);
  return out;
}

}  // namespace

float sum(const ConstView& x) { return reduce<Sum>(x); }
Tensor sum(const ConstView& x, int axis) { return reduce<Sum>(x, axis); }
View sum(const ConstView& x, int axis, const View& out) { return reduce<Sum>(x, axis, out); }

float min(const ConstView& x) { return reduce<Extreme<false>>(x); }
Tensor min(const ConstView& x, int axis) { return reduce<Extreme<false>>(x, axis); }
View min(const ConstView& x, int axis, const View& out) {
  return reduce<Extreme<false>>(x, axis, out);
}

float max(const ConstView& x) { return reduce<Extreme<true>>(x); }
Tensor max(const ConstView& x, int axis) { return reduce<Extreme<true>>(x, axis); }
View max(const ConstView& x, int axis, const View& out) {
  return reduce<Extreme<true>>(x, axis, out);
}

float mean(const ConstView& x) { return sum(x) / static_cast<float>(x.elements()); }

Tensor mean(const ConstView& x, int axis) {
  Tensor out = Tensor::empty(x.shape().without(axis), x.device());
  mean(x, axis, out);
  return out;
}

View mean(const ConstView& x, int axis, const View& out) {
  sum(x, axis, out) /= static_cast<float>(x.shape()[axis]);
  return out;
}

float norm(const ConstView& x) { return reduce<Norm>(x); }
View norm(const ConstView& x, int axis, const View& out) { return reduce<Norm>(x, axis, out); }

View norm(const ConstView& x, const View& out) {
  if (out.elements() != 1) bad_argument("a norm does not fit shape {}", to_string(out.shape()));
  detail::check_same_device(x, out);
  if (out.device() == Device::cpu) return fill(out, norm(x));
  detail::gpu::reduce(Fold::norm, Packed(x).data(), Around::all(x.elements()), out.data<float>());
  return out;
}

Tensor argmax(const ConstView& x, int axis) {
  const Around around = Around::axis(x.shape(), axis);
  const auto [before, length, after] = around;
  check_length<Extreme<true>>(length, x.shape());
  const Packed packed(x);
  Tensor out = Tensor::empty(x.shape().without(axis), {DType::int64, x.device()});
  auto* const results = out.data<std::int64_t>();
  if (x.device() == Device::cuda) {
    detail::gpu::argmax(packed.data(), around, results);
    return out;
  }
  for (std::int64_t i = 0; i < before * after; ++i) {
    const float* const first = packed.data() + (i / after * length * after) + (i % after);
    results[i] = detail::position_of_largest(first, length, after);
  }
  return out;
}

}  // namespace lockstep

#include <array>

#include <lockstep/tensor/ops.h>

#include "base/errors.h"
#include "tensor/kernels/fold.h"

namespace lockstep {
namespace {

using detail::Around;
using detail::bad_argument;
using detail::Fold;

const char* name_of(Fold kind) {
  return std::array{"sum", "norm", "min", "max"}.at(static_cast<std::size_t>(kind));
}

/// `x` itself if it is packed, else a packed copy.
class Packed {
 public:
  explicit Packed(const ConstView& x)
      : copy_(x.packed() ? Tensor() : clone(x)),
        data_(x.packed() ? x.data<float>() : copy_.data()) {}
  const float* data() const { return data_; }

 private:
  Tensor copy_;
  const float* data_;
};

void check_length(Fold kind, std::int64_t length, const Shape& shape) {
  if ((kind == Fold::min || kind == Fold::max) && length == 0)
    bad_argument("there is no {} of no elements, in shape {}", name_of(kind), to_string(shape));
}

void reduce_into(Fold kind, const ConstView& x, const Around& around, const View& out) {
  check_length(kind, around.length, x.shape());
  detail::fold(kind, Packed(x).data(), around, out.data<float>(), out.device());
}

float reduce(Fold kind, const ConstView& x) {
  float result = 0;
  const View on_host(&result, DType::float32, Layout(Shape{}));
  Tensor on_gpu = x.device() == Device::cpu ? Tensor() : Tensor::empty({}, x.device());
  reduce_into(kind, x, Around::all(x.elements()), x.device() == Device::cpu ? on_host : on_gpu);
  if (x.device() != Device::cpu) copy(on_gpu, on_host);
  return result;
}

Tensor reduce(Fold kind, const ConstView& x, int axis) {
  Tensor out = Tensor::empty(x.shape().without(axis), x.device());
  reduce_into(kind, x, Around::axis(x.shape(), axis), out);
  return out;
}

View reduce(Fold kind, const ConstView& x, int axis, const View& out) {
  if (out.shape() != x.shape().without(axis) && out.shape() != x.shape().with(axis, 1)) {
    bad_argument("the {} of shape {} along axis {} does not fit shape {}", name_of(kind),
                 to_string(x.shape()), axis, to_string(out.shape()));
  }
  check_same_device(x, out);
  detail::check_dtype(out.dtype(), DType::float32);
  if (!out.packed() || share_memory(x, out)) {
    const Tensor apart = reduce(kind, x, axis);
    return copy(apart.reshape(out.shape()), out);
  }
  reduce_into(kind, x, Around::axis(x.shape(), axis), out);
  return out;
}

}  // namespace

float sum(const ConstView& x) { return reduce(Fold::sum, x); }
Tensor sum(const ConstView& x, int axis) { return reduce(Fold::sum, x, axis); }
View sum(const ConstView& x, int axis, const View& out) { return reduce(Fold::sum, x, axis, out); }

float min(const ConstView& x) { return reduce(Fold::min, x); }
Tensor min(const ConstView& x, int axis) { return reduce(Fold::min, x, axis); }
View min(const ConstView& x, int axis, const View& out) { return reduce(Fold::min, x, axis, out); }

float max(const ConstView& x) { return reduce(Fold::max, x); }
Tensor max(const ConstView& x, int axis) { return reduce(Fold::max, x, axis); }
View max(const ConstView& x, int axis, const View& out) { return reduce(Fold::max, x, axis, out); }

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

float norm(const ConstView& x) { return reduce(Fold::norm, x); }
View norm(const ConstView& x, int axis, const View& out) {
  return reduce(Fold::norm, x, axis, out);
}

View norm(const ConstView& x, const View& out) {
  if (out.elements() != 1) bad_argument("a norm does not fit shape {}", to_string(out.shape()));
  check_same_device(x, out);
  if (out.device() == Device::cpu) return fill(out, norm(x));
  reduce_into(Fold::norm, x, Around::all(x.elements()), out);
  return out;
}

Tensor argmax(const ConstView& x, int axis) {
  check_length(Fold::max, x.shape()[axis], x.shape());
  Tensor out = Tensor::empty(x.shape().without(axis), {DType::int64, x.device()});
  detail::find_largest(Packed(x).data(), Around::axis(x.shape(), axis), out.data<std::int64_t>(),
                       x.device());
  return out;
}

}  // namespace lockstep

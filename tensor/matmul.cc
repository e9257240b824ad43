#include <optional>

#include <lockstep/tensor/ops.h>

#include "tensor/kernels/cuda/kernels.h"
#include "tensor/operands.h"

namespace lockstep {
namespace {

using detail::bad_argument;
using detail::Matrix;

/// The distance between rows, if each is dense and they do not overlap.
std::optional<std::int64_t> row_pitch(const ConstView& x) {
  const std::int64_t columns = x.shape()[1];
  const std::int64_t pitch = x.shape()[0] == 1 ? columns : x.layout().stride(0);
  if ((columns != 1 && x.layout().stride(1) != 1) || pitch < columns) return std::nullopt;
  return pitch;
}

/// `x` as the library can read it: in place if possible, else from a copy left in `spare`.
Matrix as_matrix(const ConstView& x, Tensor& spare) {
  if (const auto pitch = row_pitch(x)) return {x.data<float>(), *pitch, false};
  if (const auto pitch = row_pitch(x.transpose())) return {x.data<float>(), *pitch, true};
  spare = clone(x);
  return {spare.data(), x.shape()[1], false};
}

Shape product_shape(const Shape& a, const Shape& b) {
  if (a.axes() != 2 || b.axes() != 2 || a[1] != b[0]) {
    bad_argument("matmul needs shapes [m, k] and [k, n], but got {} and {}", to_string(a),
                 to_string(b));
  }
  return {a[0], b[1]};
}

}  // namespace

Tensor matmul(const ConstView& a, const ConstView& b) {
  Tensor out = Tensor::empty(product_shape(a.shape(), b.shape()), a.device());
  matmul(a, b, out);
  return out;
}

View matmul(const ConstView& a, const ConstView& b, const View& out) {
  const Shape shape = product_shape(a.shape(), b.shape());
  if (out.shape() != shape) {
    bad_argument("the product of {} and {} does not fit shape {}", to_string(a.shape()),
                 to_string(b.shape()), to_string(out.shape()));
  }
  if (detail::share_memory(out, a) || detail::share_memory(out, b)) {
    bad_argument("matmul cannot work in place; give its output memory of its own");
  }
  detail::check_same_device(a, b);
  detail::check_same_device(a, out);
  if (a.elements() == 0 || b.elements() == 0) return fill(out, 0);
  const std::optional<std::int64_t> out_pitch = row_pitch(out);
  if (!out_pitch) return copy(matmul(a, b), out);

  Tensor spare_a;
  Tensor spare_b;
  const auto gemm = out.device() == Device::cuda ? detail::gpu::gemm : detail::gemm;
  gemm(shape[0], shape[1], a.shape()[1], as_matrix(a, spare_a), as_matrix(b, spare_b),
       out.data<float>(), *out_pitch);
  return out;
}

}  // namespace lockstep

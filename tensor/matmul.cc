#include "tensor/matmul.h"

#include <lockstep/tensor/ops.h>

#include "base/sum_tree.h"
#include "tensor/kernels/cuda/kernels.h"
#include "tensor/operands.h"

namespace lockstep {
namespace {

using detail::bad_argument;
using detail::Product;

Shape product_shape(const Shape& a, const Shape& b) {
  if (a.axes() != 2 || b.axes() != 2 || a[1] != b[0]) {
    bad_argument("matmul needs shapes [m, k] and [k, n], but got {} and {}", to_string(a),
                 to_string(b));
  }
  return {a[0], b[1]};
}

/// The stride of an axis of length 1 is never used, so it is given the one that kernels like best.
template <bool Writable>
auto strided(const BasicView<Writable>& x) {
  const auto stride = [&](int axis) { return x.shape()[axis] == 1 ? 1 : x.layout().stride(axis); };
  return detail::Strided<std::conditional_t<Writable, float, const float>>{x.template data<float>(),
                                                                           stride(0), stride(1)};
}

/// A node's halves are added once its last part is done.
void count_additions(const Range& node, Product& product) {
  if (node.size() == 1) return;
  const auto [left, right] = detail::halves(node);
  count_additions(left, product);
  count_additions(right, product);
  ++product.parts[node.end - 1].additions;
}

View multiply(const ConstView& a, const ConstView& b, std::span<const std::int64_t> ends,
              const View& out, bool in_any_order) {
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

  const Product product = detail::describe_product(a, b, ends, out);
  if (out.device() == Device::cpu) {
    detail::chosen_product_kernel().multiply(product);
  } else if (!in_any_order || !detail::gpu::multiply_with_cublas(product)) {
    detail::gpu::multiply(product);
  }
  return out;
}

}  // namespace

Tensor matmul(const ConstView& a, const ConstView& b) {
  Tensor out = Tensor::empty(product_shape(a.shape(), b.shape()), a.device());
  matmul(a, b, out);
  return out;
}

View matmul(const ConstView& a, const ConstView& b, const View& out) {
  return multiply(a, b, {}, out, false);
}

Product detail::describe_product(const ConstView& a, const ConstView& b,
                                 std::span<const std::int64_t> ends, const View& out) {
  const std::int64_t k = a.shape()[1];
  Product product{a.shape()[0], b.shape()[1], k, strided(a),
                  strided(b),   strided(out), 1, {{{k, 0}}}};
  if (ends.empty()) return product;
  product.part_count = std::ssize(ends);
  for (std::size_t i = 0; i < ends.size(); ++i) product.parts.at(i).end = ends[i];
  count_additions({0, product.part_count}, product);
  return product;
}

View detail::matmul_in_parts(const ConstView& a, const ConstView& b,
                             std::span<const std::int64_t> ends, const View& out) {
  return lockstep::multiply(a, b, ends, out, false);
}

View detail::matmul_in_any_order(const ConstView& a, const ConstView& b, const View& out) {
  return lockstep::multiply(a, b, {}, out, true);
}

std::string_view vector_instructions() { return detail::chosen_product_kernel().name; }

}  // namespace lockstep

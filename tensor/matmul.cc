#include "tensor/matmul.h"

#include <algorithm>

#include <lockstep/tensor/ops.h>

#include "base/sum_tree.h"
#include "tensor/kernels/cuda/kernels.h"
#include "tensor/operands.h"

namespace lockstep {
namespace {

using detail::bad_argument;
using detail::Product;

/// The axes before a matrix's own two.
Shape batch_of(const Shape& shape) { return shape.without(-1).without(-1); }

Shape with_matrix(const Shape& batch, std::int64_t rows, std::int64_t columns) {
  std::array<std::int64_t, Shape::max_axes> lengths{};
  std::ranges::copy(std::array{rows, columns}, std::ranges::copy(batch, lengths.begin()).out);
  return Shape(std::span(lengths).first(batch.axes() + 2));
}

Shape product_shape(const Shape& a, const Shape& b) {
  if (a.axes() < 2 || b.axes() < 2 || a[-1] != b[-2]) {
    bad_argument("matmul needs shapes [m, k] and [k, n], but got {} and {}", to_string(a),
                 to_string(b));
  }
  return with_matrix(broadcast_shape(batch_of(a), batch_of(b)), a[-2], b[-1]);
}

/// The first matrix. The stride of an axis of length 1 is never used, so it is given the one that
/// kernels like best.
template <bool Writable>
auto strided(const BasicView<Writable>& x) {
  const auto stride = [&](int axis) { return x.shape()[axis] == 1 ? 1 : x.layout().stride(axis); };
  return detail::Strided<std::conditional_t<Writable, float, const float>>{x.template data<float>(),
                                                                           stride(-2), stride(-1)};
}

/// Where each matrix of `out`, `a` and `b` starts.
detail::Walk walk_of_batch(const ConstView& out, const ConstView& a, const ConstView& b) {
  const auto corners = [](const ConstView& x) {
    return detail::Walk::Operand{x.select(-1, 0).select(-1, 0), false};
  };
  return detail::Walk(std::array{corners(out), corners(a), corners(b)});
}

/// A node's halves are added once its last part is done.
void count_additions(const Range& node, Product& product) {
  if (node.size() == 1) return;
  const auto [left, right] = detail::halves(node);
  count_additions(left, product);
  count_additions(right, product);
  ++product.additions[node.end - 1];
}

/// `nest` has the indices of a nested `a`, which is then only a shape and a first element.
View multiply(const ConstView& a, const ConstView& b, const detail::ProductOptions& options,
              const View& out, const std::array<detail::NestedIndex, 2>* nest = nullptr) {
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
  if (a.elements() == 0 || b.elements() == 0)
    return options.bias ? copy(*options.bias, out) : fill(out, 0);

  Product product = detail::describe_product(a, b, options.ends, out);
  const std::int64_t count = batch_of(shape).elements();
  if (options.any_order && out.device() == Device::cuda && count == 1 && nest == nullptr &&
      detail::gpu::multiply_with_cublas(product)) {
    if (options.bias) out += *options.bias;
    return out;
  }
  if (options.bias) product.bias = options.bias->data<float>();
  product.sparse = options.sparse;
  if (nest != nullptr) {
    product.is_nested = true;
    product.a_rows = nest->front();
    product.a_columns = nest->back();
  }
  const detail::Walk batch = walk_of_batch(out, a, b);
  if (out.device() == Device::cuda) {
    detail::gpu::multiply(product, batch, count);
  } else {
    for (std::int64_t i = 0; i < count; ++i)
      detail::chosen_product_kernel().multiply(product.moved_by(batch.offsets_of<3>(i)));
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
  return multiply(a, b, {}, out);
}

Product detail::describe_product(const ConstView& a, const ConstView& b,
                                 std::span<const std::int64_t> ends, const View& out) {
  const std::int64_t k = a.shape()[-1];
  Product product{
      a.shape()[-2], b.shape()[-1], k, strided(a), strided(b), strided(out), 1, {k}, {}};
  if (ends.empty()) return product;
  product.part_count = std::ssize(ends);
  for (std::size_t i = 0; i < ends.size(); ++i) product.part_ends.at(i) = ends[i];
  count_additions({0, product.part_count}, product);
  return product;
}

View detail::matmul_with(const ConstView& a, const ConstView& b, const ProductOptions& options,
                         const View& out) {
  return lockstep::multiply(a, b, options, out);
}

View detail::matmul_nested(const float* first, const NestedIndex& rows, const NestedIndex& columns,
                           const ConstView& b, const ProductOptions& options, const View& out) {
  const ConstView corner(first, DType::float32, Layout(Shape{}), out.device());
  const std::array nest{rows, columns};
  return lockstep::multiply(corner.broadcast_to({rows.count(), columns.count()}), b, options, out,
                            &nest);
}

std::string_view vector_instructions() { return detail::chosen_product_kernel().name; }

}  // namespace lockstep

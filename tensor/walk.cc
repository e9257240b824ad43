#include <algorithm>

#include <lockstep/tensor/checks.h>
#include <lockstep/tensor/elementwise.h>

#include "base/errors.h"

namespace lockstep::detail {
namespace {

bool same_elements(const ConstView& a, const ConstView& b) {
  if (a.data() != b.data() || a.dtype() != b.dtype()) return false;
  const Layout stretched = b.broadcast_to(a.shape()).layout();
  for (int axis = 0; axis < a.shape().axes(); ++axis) {
    if (a.shape()[axis] > 1 && a.layout().stride(axis) != stretched.stride(axis)) return false;
  }
  return true;
}

void check_operands(std::span<const Walk::Operand> operands) {
  const Shape& shape = operands.front().view.shape();
  for (const auto& [view, written] : operands) {
    check_same_device(operands.front().view, view);
    if (!written) continue;
    if (view.shape() != shape) {
      bad_argument("outputs must have one shape, not {} and {}", to_string(shape),
                   to_string(view.shape()));
    }
    for (const Walk::Operand& other : operands) {
      if (&other.view != &view && !same_elements(view, other.view) &&
          share_memory(view, other.view)) {
        bad_argument(
            "an output of shape {} partly overlaps an operand of shape {}; clone one first",
            to_string(shape), to_string(other.view.shape()));
      }
    }
  }
}

}  // namespace

Walk::Walk(std::span<const Operand> operands) {
  check_operands(operands);
  const Shape& shape = operands.front().view.shape();
  std::array<PerOperand, Shape::max_axes> strides{};
  for (std::size_t k = 0; k < operands.size(); ++k) {
    const Layout stretched = operands[k].view.broadcast_to(shape).layout();
    for (int axis = 0; axis < shape.axes(); ++axis) strides[axis][k] = stretched.stride(axis);
  }

  for (int axis = shape.axes() - 1; axis >= 0; --axis) {
    if (shape[axis] == 1) continue;
    bool continues = axes_ > 0;
    for (std::size_t k = 0; continues && k < operands.size(); ++k) {
      continues = strides[axis][k] == strides_[axes_ - 1][k] * lengths_[axes_ - 1];
    }
    if (continues) {
      lengths_[axes_ - 1] *= shape[axis];
    } else {
      lengths_[axes_] = shape[axis];
      std::ranges::copy(strides[axis], strides_[axes_++]);
    }
  }
  if (axes_ == 0) lengths_[0] = 1;
  rows_ = shape.elements() == 0 ? 0 : shape.elements() / lengths_[0];
  for (std::size_t k = 0; k < operands.size(); ++k)
    dense_ = dense_ && (strides_[0][k] == 1 || (strides_[0][k] == 0 && !operands[k].written));
}

Walk::PerOperand Walk::row_start(std::int64_t row) const {
  return offsets_of<max_operands>(row * row_length());
}

}  // namespace lockstep::detail

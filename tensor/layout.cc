// All that follows from strides: where a view's elements are, whether two views have any in common,
// and how an operation walks through several views together.
#include <algorithm>
#include <functional>

#include <fmt/ranges.h>

#include <lockstep/tensor/elementwise.h>

#include "base/errors.h"

namespace lockstep {
namespace {

using detail::bad_argument;
using detail::Walk;

struct Steps {
  std::int64_t bytes = 0;  ///< In one step.
  std::int64_t most = 0;
};

/// The longest `steps` come first, and all together go as far as `reach`. In two parts of one
/// tensor, the shorter steps then leave only a few choices for each longer one.
bool add_up_to(std::span<const Steps> steps, std::int64_t reach, std::int64_t distance) {
  if (reach == 0) return distance == 0;
  const auto [bytes, most] = steps.front();
  const std::int64_t rest = reach - (bytes * most);
  for (std::int64_t taken = std::min(most, distance / bytes);
       taken >= 0 && distance - (taken * bytes) <= rest; --taken) {
    if (add_up_to(steps.subspan(1), rest, distance - (taken * bytes))) return true;
  }
  return false;
}

std::int64_t element_bytes(const ConstView& x) {
  return static_cast<std::int64_t>(size_of(x.dtype()));
}

std::int64_t reach_of(const ConstView& x) { return (x.layout().extent() * element_bytes(x)) - 1; }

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

Layout::Layout(const Shape& shape) : shape_(shape) {
  std::int64_t stride = 1;
  for (int axis = shape.axes() - 1; axis >= 0; --axis) {
    strides_[axis] = stride;
    stride *= std::max<std::int64_t>(shape[axis], 1);
  }
}

bool Layout::packed() const {
  std::int64_t expected = 1;
  for (int axis = shape_.axes() - 1; axis >= 0; --axis) {
    if (shape_[axis] != 1 && strides_[axis] != expected) return shape_.elements() == 0;
    expected *= shape_[axis];
  }
  return true;
}

std::int64_t Layout::extent() const {
  if (shape_.elements() == 0) return 0;
  std::int64_t last = 0;
  for (int axis = 0; axis < shape_.axes(); ++axis) last += (shape_[axis] - 1) * strides_[axis];
  return last + 1;
}

std::int64_t Layout::offset_of(std::initializer_list<std::int64_t> index) const {
  bool valid = std::ssize(index) == shape_.axes();
  std::int64_t offset = 0;
  for (int axis = 0; valid && axis < shape_.axes(); ++axis) {
    const std::int64_t position = index.begin()[axis];
    valid = position >= 0 && position < shape_[axis];
    if (valid) offset += position * strides_[axis];
  }
  if (!valid)
    bad_argument("shape {} has no element [{}]", to_string(shape_), fmt::join(index, ", "));
  return offset;
}

Layout Layout::slice(int axis, std::int64_t begin, std::int64_t end, std::int64_t step) const {
  if (begin < 0 || begin > end || end > shape_[axis]) {
    bad_argument("{} up to {} is not within axis {} of shape {}", begin, end, axis,
                 to_string(shape_));
  }
  if (step < 1) bad_argument("a slice needs a step of at least 1, not {}", step);
  const std::int64_t length = begin == end ? 0 : ((end - begin - 1) / step) + 1;
  Layout sliced = *this;
  sliced.shape_ = shape_.with(axis, length);
  if (length > 1) sliced.strides_[shape_.resolve(axis)] *= step;
  return sliced;
}

Layout Layout::select(int axis, std::int64_t index) const {
  if (index < 0 || index >= shape_[axis])
    bad_argument("{} is not within axis {} of shape {}", index, axis, to_string(shape_));
  Layout selected = *this;
  selected.shape_ = shape_.without(axis);
  std::shift_left(selected.strides_.begin() + shape_.resolve(axis), selected.strides_.end(), 1);
  return selected;
}

Layout Layout::transpose(int axis_a, int axis_b) const {
  Layout swapped = *this;
  swapped.shape_ = shape_.with(axis_a, shape_[axis_b]).with(axis_b, shape_[axis_a]);
  std::swap(swapped.strides_[shape_.resolve(axis_a)], swapped.strides_[shape_.resolve(axis_b)]);
  return swapped;
}

Layout Layout::reshape(const Shape& shape) const {
  if (shape.elements() != shape_.elements())
    bad_argument("cannot reshape {} to {}", to_string(shape_), to_string(shape));
  if (shape == shape_) return *this;
  detail::check_packed(*this);
  return Layout(shape);
}

Layout Layout::broadcast_to(const Shape& shape) const {
  Layout stretched;
  stretched.shape_ = shape;
  stretched.strides_ = {};
  for (int axis = -1; axis >= -shape_.axes(); --axis) {
    if (-axis > shape.axes() || (shape_[axis] != shape[axis] && shape_[axis] != 1))
      bad_argument("cannot broadcast shape {} to {}", to_string(shape_), to_string(shape));
    if (shape_[axis] != 1) stretched.strides_[shape.resolve(axis)] = stride(axis);
  }
  return stretched;
}

Shape broadcast_shape(const Shape& a, const Shape& b) {
  Shape shape = a.axes() >= b.axes() ? a : b;
  for (int axis = -1; axis >= -std::min(a.axes(), b.axes()); --axis) {
    if (a[axis] != b[axis] && a[axis] != 1 && b[axis] != 1)
      bad_argument("shapes {} and {} do not broadcast together", to_string(a), to_string(b));
    shape = shape.with(axis, a[axis] == 1 ? b[axis] : a[axis]);
  }
  return shape;
}

void detail::refuse_gpu_element() {
  bad_argument("at() cannot reach an element on the GPU; bring it over with to(Device::cpu)");
}

void detail::check_packed(const Layout& layout) {
  if (!layout.packed()) {
    bad_argument(
        "this view of shape {} is not packed, as a transpose or a column is not; clone it first",
        to_string(layout.shape()));
  }
}

// Count a byte of `a` forward from its first byte, and a byte of `b` back from its last. They are
// the same byte if the two counts add up to the distance between those ends. So the question is
// whether steps along the axes of both views can add up to that distance.
bool share_memory(const ConstView& a, const ConstView& b) {
  const std::int64_t distance = reinterpret_cast<std::intptr_t>(b.data()) + reach_of(b) -
                                reinterpret_cast<std::intptr_t>(a.data());
  const std::int64_t reach = reach_of(a) + reach_of(b);
  if (distance < 0 || distance > reach || a.elements() == 0 || b.elements() == 0) return false;

  std::array<Steps, (2 * Shape::max_axes) + 1> steps{
      {{1, element_bytes(a) + element_bytes(b) - 2}}};
  for (const ConstView* view : {&a, &b}) {
    for (int axis = 0; axis < view->shape().axes(); ++axis) {
      // Axes with the same stride count as one longer axis.
      const std::int64_t bytes = view->layout().stride(axis) * element_bytes(*view);
      Steps& same = *std::ranges::find_if(
          steps, [&](const Steps& one) { return one.bytes == bytes || one.bytes == 0; });
      same = {bytes, bytes == 0 ? 0 : same.most + view->shape()[axis] - 1};
    }
  }
  std::ranges::sort(steps, std::greater(), &Steps::bytes);
  return add_up_to(steps, reach, distance);
}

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
    for (std::size_t k = 0; continues && k < operands.size(); ++k)
      continues = strides[axis][k] == strides_[axes_ - 1][k] * lengths_[axes_ - 1];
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

}  // namespace lockstep

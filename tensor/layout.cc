#include <algorithm>

#include <fmt/ranges.h>

#include <lockstep/tensor/layout.h>
#include <lockstep/tensor/view.h>

#include "base/errors.h"

namespace lockstep {

using detail::bad_argument;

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

Layout Layout::slice(int axis, std::int64_t begin, std::int64_t end) const {
  if (begin < 0 || begin > end || end > shape_[axis]) {
    bad_argument("{} up to {} is not within axis {} of shape {}", begin, end, axis,
                 to_string(shape_));
  }
  Layout sliced = *this;
  sliced.shape_ = shape_.with(axis, end - begin);
  return sliced;
}

Layout Layout::every(int axis, std::int64_t step) const {
  if (step < 1) bad_argument("a slice needs a step of at least 1, not {}", step);
  Layout thinned = *this;
  thinned.shape_ = shape_.with(axis, shape_[axis] == 0 ? 0 : ((shape_[axis] - 1) / step) + 1);
  if (thinned.shape_[axis] > 1) thinned.strides_[shape_.resolve(axis)] *= step;
  return thinned;
}

Layout Layout::select(int axis, std::int64_t index) const {
  if (index < 0 || index >= shape_[axis]) {
    bad_argument("{} is not within axis {} of shape {}", index, axis, to_string(shape_));
  }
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
  if (shape.elements() != shape_.elements()) {
    bad_argument("cannot reshape {} to {}", to_string(shape_), to_string(shape));
  }
  if (shape == shape_) return *this;
  detail::check_packed(*this);
  return Layout(shape);
}

Layout Layout::broadcast_to(const Shape& shape) const {
  Layout stretched;
  stretched.shape_ = shape;
  stretched.strides_ = {};
  for (int axis = -1; axis >= -shape_.axes(); --axis) {
    if (-axis > shape.axes() || (shape_[axis] != shape[axis] && shape_[axis] != 1)) {
      bad_argument("cannot broadcast shape {} to {}", to_string(shape_), to_string(shape));
    }
    if (shape_[axis] != 1) stretched.strides_[shape.resolve(axis)] = stride(axis);
  }
  return stretched;
}

Shape broadcast_shape(const Shape& a, const Shape& b) {
  Shape shape = a.axes() >= b.axes() ? a : b;
  for (int axis = -1; axis >= -std::min(a.axes(), b.axes()); --axis) {
    if (a[axis] != b[axis] && a[axis] != 1 && b[axis] != 1) {
      bad_argument("shapes {} and {} do not broadcast together", to_string(a), to_string(b));
    }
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

}  // namespace lockstep

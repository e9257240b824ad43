// View and ConstView: a window onto elements that a Tensor, or anyone else, owns.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <type_traits>

#include <lockstep/base/buffer.h>
#include <lockstep/tensor/layout.h>

namespace lockstep {

namespace detail {
void check_packed(const Layout& layout);
[[noreturn]] void refuse_gpu_element();
}  // namespace detail

/// Copying a view, or taking one of another, copies no element and allocates nothing. Like a
/// `std::span` it must not outlive its memory, and whether its elements can be written depends on
/// its type and not on `const`. Use the aliases View and ConstView.
///
/// A negative axis counts from the last. Anything out of range throws Error.
template <bool Writable>
class BasicView : detail::Borrower {
  template <class T>
  using Qualified = std::conditional_t<Writable, T, const T>;

 public:
  /// No elements.
  BasicView() = default;

  /// Any memory, on either device.
  BasicView(Qualified<void>* data, DType dtype, const Layout& layout, Device device = Device::cpu)
      : data_(data), layout_(layout), dtype_(dtype), device_(device) {}

  template <bool OtherWritable>
    requires(OtherWritable && !Writable)
  BasicView(const BasicView<OtherWritable>& other)
      : BasicView(other.data(), other.dtype(), other.layout(), other.device()) {}

  template <detail::UsableForeign<Writable> Array>
  BasicView(Array&& array) : BasicView(detail::ForeignOf<Array>::view(array)) {}

  /// Assigning makes a named view look elsewhere. `x.select(0, 0) = y` does not compile: to write
  /// elements, use `copy`.
  BasicView(const BasicView&) = default;
  BasicView& operator=(const BasicView&) & = default;

  /// A view of plain memory, such as a `std::vector`.
  static BasicView of(const BasicBuffer<Writable>& buffer) {
    return {buffer.data(), buffer.dtype(), Layout(buffer.shape()), buffer.device()};
  }

  /// For a collective. Throws Error unless the view is packed.
  template <bool BufferWritable>
    requires(Writable || !BufferWritable)
  operator BasicBuffer<BufferWritable>() const {
    detail::check_packed(layout_);
    return {data_, dtype_, shape(), device_};
  }

  const Shape& shape() const { return layout_.shape(); }
  const Layout& layout() const { return layout_; }
  std::int64_t elements() const { return shape().elements(); }
  DType dtype() const { return dtype_; }
  Device device() const { return device_; }
  bool packed() const { return layout_.packed(); }

  /// The first element, in its device's memory. The typed form throws Error unless T is the
  /// dtype's.
  Qualified<void>* data() const { return data_; }
  template <Element T>
  Qualified<T>* data() const {
    detail::check_dtype(dtype_, dtype_of<T>);
    return static_cast<Qualified<T>*>(data_);
  }

  /// One element on the CPU, checked: `x.at({2, 0})`, or `labels.at<std::int64_t>({5})`.
  template <Element T = float>
  Qualified<T>& at(std::initializer_list<std::int64_t> index) const {
    if (device_ != Device::cpu) detail::refuse_gpu_element();
    return data<T>()[layout_.offset_of(index)];
  }

  /// Positions `begin`, `begin + step` and so on up to `end`, as Python's `begin:end:step`.
  BasicView slice(int axis, std::int64_t begin, std::int64_t end, std::int64_t step = 1) const {
    return moved(layout_.slice(axis, begin, end, step), axis, begin);
  }

  /// One position along `axis`, which the result lacks.
  BasicView select(int axis, std::int64_t index) const {
    return moved(layout_.select(axis, index), axis, index);
  }

  /// The same elements, with two axes swapped.
  BasicView transpose(int axis_a = 0, int axis_b = 1) const {
    return {data_, dtype_, layout_.transpose(axis_a, axis_b), device_};
  }

  /// The same elements in another shape. Throws Error unless the view is packed.
  BasicView reshape(const Shape& shape) const {
    return {data_, dtype_, layout_.reshape(shape), device_};
  }

  /// The elements repeated to fill `shape`; see `broadcast_shape`.
  BasicView<false> broadcast_to(const Shape& shape) const {
    return {data_, dtype_, layout_.broadcast_to(shape), device_};
  }

 private:
  BasicView moved(const Layout& layout, int axis, std::int64_t steps) const {
    const std::int64_t offset = layout.shape().elements() == 0 ? 0 : steps * layout_.stride(axis);
    return {static_cast<Qualified<std::byte>*>(data_) + (offset * size_of(dtype_)), dtype_, layout,
            device_};
  }

  Qualified<void>* data_ = nullptr;
  Layout layout_;
  DType dtype_ = DType::float32;
  Device device_ = Device::cpu;
};

using View = BasicView<true>;        ///< Its elements can be written.
using ConstView = BasicView<false>;  ///< They can only be read.

// Checks to make before a kernel gets pointers. They throw an Error of kind `argument`.

/// The first element. Throws unless `x` is packed float32, so that a kernel can index it plainly.
inline const float* elements_of(const ConstView& x) { return ConstBuffer(x).data<float>(); }

/// Throws unless both are on one device. An array with no elements is on any device.
void check_same_device(const ConstView& a, const ConstView& b);

/// Throws unless `indices` is int64 [rows] and, if it is on the CPU, all are from 0 up to `limit`.
/// On a GPU, the kernel must check each index itself. `name` says what they count, such as "class".
void check_indices(const ConstView& indices, std::int64_t rows, std::int64_t limit,
                   std::string_view name);

/// Whether any byte belongs to both.
bool share_memory(const ConstView& a, const ConstView& b);

}  // namespace lockstep

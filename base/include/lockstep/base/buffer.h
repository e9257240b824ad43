// Buffer and ConstBuffer: the memory that a collective reads or writes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <ranges>
#include <string_view>
#include <type_traits>

#include <lockstep/base/dtype.h>
#include <lockstep/base/shape.h>

namespace lockstep {

/// Where memory lives. A rank has at most one GPU.
enum class Device : std::uint8_t { cpu, cuda };

/// The enumerator's name, such as "cuda".
std::string_view to_string(Device device);

namespace detail {
/// The base of types that refer to memory without owning it.
struct Borrower {};

/// Specialised for another library's arrays, as <lockstep/tensor/eigen.h> does.
template <class Array>
struct ForeignArray {};

template <class Argument>
using ForeignOf = ForeignArray<std::remove_cvref_t<Argument>>;

template <class Argument>
concept Foreign = requires { ForeignOf<Argument>::owns; };

/// Another library's array whose elements outlive the call that it is passed to.
template <class Argument>
concept LastingForeign =
    Foreign<Argument> && (std::is_lvalue_reference_v<Argument> || !ForeignOf<Argument>::owns);

template <class Argument, bool Writable>
concept UsableForeign =
    Foreign<Argument> && (!Writable || (LastingForeign<Argument> && requires(Argument array) {
      static_cast<void*>(array.data());
    }));

void check_slice(std::int64_t begin, std::int64_t end, const Shape& shape);
void check_dtype(DType actual, DType wanted);
}  // namespace detail

/// Packed elements that somebody else owns, with their dtype, shape and device.
///
/// It converts from a scalar, a `std::vector`, `std::array`, `std::span` or `std::string`, and from
/// a Tensor or a packed View. Use the aliases Buffer and ConstBuffer.
template <bool Writable>
class BasicBuffer : detail::Borrower {
  template <class T>
  using Qualified = std::conditional_t<Writable, T, const T>;

  // What is written to a temporary could never be read.
  template <class Owner, class Reference>
  static constexpr bool usable =
      !Writable || (!std::is_const_v<std::remove_reference_t<Reference>> &&
                    (std::is_lvalue_reference_v<Owner> || std::ranges::borrowed_range<Owner>));

 public:
  /// No elements.
  BasicBuffer() = default;

  /// Any packed memory, such as another library's tensor.
  BasicBuffer(Qualified<void>* data, DType dtype, const Shape& shape, Device device = Device::cpu)
      : data_(data), shape_(shape), dtype_(dtype), device_(device) {}

  /// One value, with shape [1].
  template <class T>
    requires Element<std::remove_reference_t<T>> && usable<T, T>
  BasicBuffer(T&& value) : BasicBuffer(&value, dtype_of<std::remove_reference_t<T>>, {1}) {}

  template <std::ranges::contiguous_range Range>
    requires Element<std::ranges::range_value_t<Range>> &&
             (!detail::Foreign<Range>) && usable<Range, std::ranges::range_reference_t<Range>>
  BasicBuffer(Range&& values)
      : BasicBuffer(std::ranges::data(values), dtype_of<std::ranges::range_value_t<Range>>,
                    {std::ranges::ssize(values)}) {}

  template <detail::UsableForeign<Writable> Array>
  BasicBuffer(Array&& array)
      : BasicBuffer(detail::ForeignOf<Array>::in_memory_order(array).operator BasicBuffer()) {}

  template <bool OtherWritable>
    requires(OtherWritable && !Writable)
  BasicBuffer(const BasicBuffer<OtherWritable>& other)
      : BasicBuffer(other.data(), other.dtype(), other.shape(), other.device()) {}

  Qualified<void>* data() const { return data_; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  Device device() const { return device_; }
  std::int64_t elements() const { return shape_.elements(); }
  std::size_t bytes() const { return static_cast<std::size_t>(elements()) * size_of(dtype_); }

  /// The first element. Throws Error unless T matches the dtype.
  template <Element T>
  Qualified<T>* data() const {
    detail::check_dtype(dtype_, dtype_of<T>);
    return static_cast<Qualified<T>*>(data_);
  }

  /// The elements from `begin` up to `end`, on one axis. Throws Error if they are out of range.
  BasicBuffer slice(std::int64_t begin, std::int64_t end) const {
    detail::check_slice(begin, end, shape_);
    auto* first = static_cast<Qualified<std::byte>*>(data_) + (begin * size_of(dtype_));
    return {first, dtype_, {end - begin}, device_};
  }

 private:
  Qualified<void>* data_ = nullptr;
  Shape shape_{0};
  DType dtype_ = DType::float32;
  Device device_ = Device::cpu;
};

using Buffer = BasicBuffer<true>;        ///< What a call may write.
using ConstBuffer = BasicBuffer<false>;  ///< What it only reads.

}  // namespace lockstep

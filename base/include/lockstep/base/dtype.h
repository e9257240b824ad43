// The element types that buffers and tensors can hold.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace lockstep {

/// An element type. The floats are IEEE 754's, but for bfloat16.
enum class DType : std::uint8_t { uint8, int8, int32, int64, float16, bfloat16, float32, float64 };

/// An IEEE half-precision number, for storage. Convert it to float to compute with it.
struct Float16 {
  Float16() = default;
  explicit Float16(float value);  ///< Rounds to the nearest, ties to even.
  explicit operator float() const;

  std::uint16_t bits = 0;
};

/// A float with its mantissa cut to 7 bits, for storage. Convert it to float to compute with it.
struct BFloat16 {
  BFloat16() = default;
  explicit BFloat16(float value);  ///< Rounds to the nearest, ties to even.
  explicit operator float() const;

  std::uint16_t bits = 0;
};

namespace detail {
template <class T, class... Candidates>
concept OneOf = (std::same_as<std::remove_cv_t<T>, Candidates> || ...);
}

/// A C++ type that has a dtype. `char` and `std::byte` count as uint8.
template <class T>
concept Element = detail::OneOf<T, std::uint8_t, char, std::byte, std::int8_t, int, long, long long,
                                Float16, BFloat16, float, double>;

/// The dtype that holds a T.
template <Element T>
inline constexpr DType dtype_of = detail::OneOf<T, double>        ? DType::float64
                                  : detail::OneOf<T, float>       ? DType::float32
                                  : detail::OneOf<T, Float16>     ? DType::float16
                                  : detail::OneOf<T, BFloat16>    ? DType::bfloat16
                                  : detail::OneOf<T, std::int8_t> ? DType::int8
                                  : sizeof(T) == 8                ? DType::int64
                                  : sizeof(T) == 4                ? DType::int32
                                                                  : DType::uint8;

namespace detail {

/// Calls `function` with a zero of the C++ type that `dtype` stands for.
template <class Function>
constexpr decltype(auto) with_element_type(DType dtype, Function&& function) {
  switch (dtype) {
    case DType::uint8:
      return function(std::uint8_t{});
    case DType::int8:
      return function(std::int8_t{});
    case DType::int32:
      return function(std::int32_t{});
    case DType::int64:
      return function(std::int64_t{});
    case DType::float16:
      return function(Float16{});
    case DType::bfloat16:
      return function(BFloat16{});
    case DType::float64:
      return function(double{});
    case DType::float32:
      break;
  }
  return function(float{});
}

}  // namespace detail

/// Bytes per element.
constexpr std::size_t size_of(DType dtype) {
  return detail::with_element_type(dtype, [](auto zero) { return sizeof(zero); });
}

/// The enumerator's name, such as "float32".
std::string_view to_string(DType dtype);

}  // namespace lockstep

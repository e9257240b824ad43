// The encoding of control messages. Numbers are fixed-width and little-endian. Strings and vectors
// are a u32 count and their elements. A struct is what its `fields()` lists, in order, and a
// variant is a u8 index and that alternative.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <variant>
#include <vector>

namespace lockstep::detail::wire {

static_assert(std::endian::native == std::endian::little, "Lockstep needs a little-endian machine");

class Malformed : public std::runtime_error {
 public:
  Malformed() : std::runtime_error("malformed message") {}
};

template <class T>
concept Scalar = std::is_arithmetic_v<T> || std::is_enum_v<T>;
template <class T>
concept Sequence = requires(T value) { value.emplace_back(); };
template <class T>
concept Choice = requires(T value) { value.valueless_by_exception(); };

template <class T>
void write(std::string& out, const T& value) {
  if constexpr (Scalar<T>) {
    out.append(reinterpret_cast<const char*>(&value), sizeof(value));
  } else if constexpr (std::is_same_v<T, std::string>) {
    write(out, static_cast<std::uint32_t>(value.size()));
    out += value;
  } else if constexpr (Sequence<T>) {
    write(out, static_cast<std::uint32_t>(value.size()));
    for (const auto& element : value) write(out, element);
  } else if constexpr (Choice<T>) {
    write(out, static_cast<std::uint8_t>(value.index()));
    std::visit([&](const auto& alternative) { write(out, alternative); }, value);
  } else if constexpr (!std::is_empty_v<T>) {
    std::apply([&](const auto&... field) { (write(out, field), ...); }, T::fields(value));
  }
}

inline std::string_view take(std::string_view& in, std::size_t bytes) {
  if (bytes > in.size()) throw Malformed();
  const std::string_view taken = in.substr(0, bytes);
  in.remove_prefix(bytes);
  return taken;
}

template <class T>
T read(std::string_view& in);

template <class Variant, std::size_t Index = 0>
Variant read_alternative(std::string_view& in, std::size_t index) {
  if constexpr (Index == std::variant_size_v<Variant>) {
    throw Malformed();
  } else {
    if (index == Index) return read<std::variant_alternative_t<Index, Variant>>(in);
    return read_alternative<Variant, Index + 1>(in, index);
  }
}

/// Takes a T off the front of `in`. No count is trusted further than the bytes that are there.
template <class T>
T read(std::string_view& in) {
  T value{};
  if constexpr (std::is_same_v<T, bool>) {
    value = read<std::uint8_t>(in) != 0;
  } else if constexpr (Scalar<T>) {
    const std::string_view bytes = take(in, sizeof(value));
    std::memcpy(&value, bytes.data(), bytes.size());
  } else if constexpr (std::is_same_v<T, std::string>) {
    value = take(in, read<std::uint32_t>(in));
  } else if constexpr (Sequence<T>) {
    for (auto left = read<std::uint32_t>(in); left > 0; --left) {
      value.push_back(read<typename T::value_type>(in));
    }
  } else if constexpr (Choice<T>) {
    value = read_alternative<T>(in, read<std::uint8_t>(in));
  } else if constexpr (!std::is_empty_v<T>) {
    std::apply([&]<class... Field>(Field&... field) { ((field = read<Field>(in)), ...); },
               T::fields(value));
  }
  return value;
}

template <class T>
std::string encode(const T& value) {
  std::string out;
  write(out, value);
  return out;
}

/// Throws Malformed unless `bytes` are exactly one T.
template <class T>
T decode(std::string_view bytes) {
  T value = read<T>(bytes);
  if (!bytes.empty()) throw Malformed();
  return value;
}

}  // namespace lockstep::detail::wire

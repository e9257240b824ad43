#include "data/arrays/array.h"

#include <algorithm>

#include <fmt/ranges.h>

#include <lockstep/tensor/ops.h>

#include "base/encoding.h"

namespace lockstep::detail {
namespace {

std::optional<DType> dtype_for(const StoredAs& type) {
  if (type.kind == 'f')
    return type.bytes == 2 ? DType::float16 : type.bytes == 4 ? DType::float32 : DType::float64;
  if (type.bytes == 1 && type.kind != 'S') return type.kind == 'i' ? DType::int8 : DType::uint8;
  if (type.kind == 'i' && type.bytes >= 4) return type.bytes == 4 ? DType::int32 : DType::int64;
  return std::nullopt;
}

std::int64_t count_elements(const Source& source, const std::vector<std::uint64_t>& shape,
                            const StoredAs& type) {
  const std::string claim = fmt::format("{} values", fmt::join(shape, " x "));
  if (shape.empty()) source.refuse("holds a single value, not one for each sample");
  if (shape.size() > Shape::max_axes)
    source.refuse(fmt::format("has more than {} axes", Shape::max_axes));
  if (std::ranges::count(shape, 0U) > 0) source.refuse("is empty: its header says " + claim);
  const std::uint64_t bytes = claimed_bytes(source, shape, type);
  if (const auto excess = too_large(bytes))
    source.refuse(fmt::format("has {}, which take {}", claim, *excess));
  return static_cast<std::int64_t>(bytes / type.bytes);
}

void read_all(Source& source, const Buffer& buffer) {
  if (const std::size_t count = source.read(buffer.data(), buffer.bytes());
      count < buffer.bytes()) {
    source.refuse(fmt::format("is cut short: its header claims {} bytes of data, but {} follow",
                              buffer.bytes(), count));
  }
  // Reading past the end is also what makes zlib compare its checksum.
  if (!source.read_string(1).empty())
    source.refuse(
        fmt::format("is longer than the {} bytes of data that its header claims", buffer.bytes()));
}

/// The integers that a Tensor has no dtype for.
Tensor widened(const char* bytes, std::int64_t count, const StoredAs& type) {
  Tensor values = Tensor::empty({count}, type.bytes == 2 ? DType::int32 : DType::float64);
  type.bytes == 2 ? widen(bytes, type, std::span(values.data<int>(), count))
                  : widen(bytes, type, std::span(values.data<double>(), count));
  return values;
}

std::vector<std::string> texts_in(const Source& source, std::string_view bytes,
                                  const StoredAs& type) {
  Decoder decoder(type.big_endian ? "UTF-32BE" : "UTF-32LE");
  std::vector<std::string> texts;
  for (; !bytes.empty(); bytes.remove_prefix(type.bytes)) {
    const std::string_view item = bytes.substr(0, type.bytes);
    const std::optional<std::string> text =
        type.kind == 'U' ? decoder.decode(item, true) : as_utf8(item);
    if (!text) source.refuse("is damaged: its strings do not decode");
    texts.push_back(text->substr(0, text->find('\0')));
  }
  return texts;
}

Tensor in_row_major_order(const Tensor& flat, const std::vector<std::uint64_t>& shape) {
  const std::vector<std::int64_t> reversed(shape.rbegin(), shape.rend());
  ConstView view = flat.reshape(Shape(reversed));
  const int axes = view.shape().axes();
  for (int axis = 0; axis < axes / 2; ++axis) view = view.transpose(axis, axes - 1 - axis);
  return clone(view);
}

}  // namespace

void to_host_order(std::span<char> bytes, const StoredAs& type) {
  if (!type.big_endian || type.bytes == 1) return;
  for (std::size_t at = 0; at < bytes.size(); at += type.bytes)
    std::ranges::reverse(bytes.subspan(at, type.bytes));
}

std::uint64_t claimed_bytes(const Source& source, const std::vector<std::uint64_t>& shape,
                            const StoredAs& type) {
  std::uint64_t bytes = type.bytes;
  for (const std::uint64_t length : shape) {
    if (__builtin_mul_overflow(bytes, length, &bytes) || bytes > source.capacity()) {
      source.refuse(fmt::format(
          "is cut short or damaged: it is too small for the {} values that its header claims",
          fmt::join(shape, " x ")));
    }
  }
  return bytes;
}

Array read_elements(Source& source, const std::vector<std::uint64_t>& shape, const StoredAs& type) {
  const std::int64_t count = count_elements(source, shape, type);
  Array array{source.name(), shape};
  const Shape rows{array.items(), count / array.items()};
  const std::optional<DType> dtype = dtype_for(type);
  Tensor values = dtype
                      ? Tensor::empty(rows, *dtype)
                      : Tensor::empty({count, static_cast<std::int64_t>(type.bytes)}, DType::uint8);
  const Buffer buffer = values;
  read_all(source, buffer);
  auto* const bytes = static_cast<char*>(buffer.data());
  if (type.kind == 'S' || type.kind == 'U') {
    array.texts = texts_in(source, {bytes, buffer.bytes()}, type);
    return array;
  }
  to_host_order({bytes, buffer.bytes()}, type);
  if (!dtype) values = widened(bytes, count, type);
  if (type.column_major) values = in_row_major_order(values, shape);
  array.values = values.shape() == rows ? std::move(values) : clone(values.reshape(rows));
  return array;
}

}  // namespace lockstep::detail

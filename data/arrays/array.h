// An array from a NumPy or IDX file.
#pragma once

#include <cstring>
#include <span>
#include <vector>

#include <lockstep/tensor/tensor.h>

#include "data/files/source.h"

namespace lockstep::detail {

struct Array {
  std::string name;
  std::vector<std::uint64_t> shape;
  Tensor values;                   ///< [items, values in each], in a dtype that holds the file's.
  std::vector<std::string> texts;  ///< Instead, if it holds strings.

  std::int64_t items() const { return static_cast<std::int64_t>(shape.front()); }
};

struct StoredAs {
  char kind = 'u';  ///< As in NumPy: b, u, i, f; or S and U, for strings.
  std::size_t bytes = 1;
  bool big_endian = false;
  bool column_major = false;
};

/// Puts the bytes of each number in this host's order.
void to_host_order(std::span<char> bytes, const StoredAs& type);

/// Converts integers of any `type`, once they are in this host's order.
template <class Out>
void widen(const char* bytes, const StoredAs& type, std::span<Out> out) {
  const auto from = [&]<class Stored>(Stored value) {
    for (std::size_t i = 0; i < out.size(); ++i) {
      std::memcpy(&value, bytes + (i * sizeof(Stored)), sizeof(Stored));
      out[i] = static_cast<Out>(value);  // NOLINT(bugprone-signed-char-misuse): a number.
    }
  };
  const bool is_signed = type.kind == 'i';
  if (type.bytes == 1) is_signed ? from(std::int8_t{}) : from(std::uint8_t{});
  if (type.bytes == 2) is_signed ? from(std::int16_t{}) : from(std::uint16_t{});
  if (type.bytes == 4) is_signed ? from(std::int32_t{}) : from(std::uint32_t{});
  if (type.bytes == 8) is_signed ? from(std::int64_t{}) : from(std::uint64_t{});
}

/// How many bytes the elements take. Throws if `source` cannot hold so many.
std::uint64_t claimed_bytes(const Source& source, const std::vector<std::uint64_t>& shape,
                            const StoredAs& type);

/// Reads the rest of `source`, which must be just the elements.
Array read_elements(Source& source, const std::vector<std::uint64_t>& shape, const StoredAs& type);

/// MNIST's format: two zero bytes, a byte for the element type, a byte for the number of axes,
/// their lengths as u32, then the elements. Everything is big-endian.
Array read_idx(Source& source);

struct NpyHeader {
  std::vector<std::uint64_t> shape;
  StoredAs type;
  std::uint64_t bytes = 0;  ///< That come before the elements.
};

/// Versions 1 to 3 of NumPy's format.
NpyHeader read_npy_header(Source& source);
Array read_npy(Source& source);

}  // namespace lockstep::detail

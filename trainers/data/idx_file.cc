#include "trainers/data/idx_file.h"

#include <endian.h>

#include <algorithm>
#include <array>
#include <vector>

#include <fmt/ranges.h>

#include <lockstep/comm/error.h>

#include "trainers/data/input_file.h"

namespace lockstep::detail {
namespace {

DType dtype_for(std::uint8_t code, const InputFile& file) {
  switch (code) {
    case 0x08:
      return DType::uint8;
    case 0x09:
      return DType::int8;
    case 0x0C:
      return DType::int32;
    case 0x0D:
      return DType::float32;
    case 0x0E:
      return DType::float64;
    default:
      file.refuse(fmt::format(
          "has IDX element type {:#04x}; Lockstep reads bytes, 32-bit integers, floats and doubles",
          code));
  }
}

void read_header(InputFile& file, void* data, std::size_t bytes) {
  if (file.read(data, bytes) != bytes) file.refuse("is too short to hold an IDX header");
}

Tensor allocate(const std::vector<std::uint32_t>& lengths, DType dtype, const InputFile& file) {
  const std::string claim = fmt::format("{} values", fmt::join(lengths, " x "));
  if (std::ranges::count(lengths, 0U) > 0) file.refuse("is empty: its header says " + claim);
  std::uint64_t bytes = size_of(dtype);
  for (const std::uint32_t length : lengths) {
    if (__builtin_mul_overflow(bytes, length, &bytes) || bytes > file.capacity()) {
      file.refuse(fmt::format(
          "is cut short or damaged: it is too small for the {} that its header claims", claim));
    }
  }
  try {
    const auto elements = static_cast<std::int64_t>(bytes / size_of(dtype));
    return Tensor::empty({lengths[0], elements / lengths[0]}, dtype);
  } catch (const Error&) {
    file.refuse(fmt::format("has {}, which do not fit in memory", claim));
  }
}

}  // namespace

IdxArray read_idx_file(const std::filesystem::path& path) {
  InputFile file(path);
  std::array<std::uint8_t, 4> magic{};
  read_header(file, magic.data(), magic.size());
  if (magic[0] == 0x1F && magic[1] == 0x8B) file.refuse("is gzipped twice; unpack it once");
  if (magic[0] != 0 || magic[1] != 0 || magic[3] == 0) {
    file.refuse(
        fmt::format("is not an IDX file: it starts with the bytes {:02x}, not 00 00, a type and a "
                    "number of axes",
                    fmt::join(magic, " ")));
  }
  const DType dtype = dtype_for(magic[2], file);
  std::vector<std::uint32_t> lengths(magic[3]);
  read_header(file, lengths.data(), lengths.size() * sizeof(std::uint32_t));
  for (std::uint32_t& length : lengths) length = be32toh(length);

  Tensor values = allocate(lengths, dtype, file);
  const Buffer buffer = values;
  if (const std::size_t count = file.read(buffer.data(), buffer.bytes()); count < buffer.bytes()) {
    file.refuse(fmt::format("is cut short: its header claims {} bytes of data, but {} follow",
                            buffer.bytes(), count));
  }
  // Reading past the end is also what makes zlib compare its checksum.
  if (std::byte extra{}; file.read(&extra, 1) != 0) {
    file.refuse(fmt::format("is longer than the {} values that its header claims",
                            fmt::join(lengths, " x ")));
  }
  if (const std::size_t width = size_of(dtype); width > 1) {
    auto* const bytes = static_cast<std::byte*>(buffer.data());
    for (std::size_t at = 0; at < buffer.bytes(); at += width)
      std::reverse(bytes + at, bytes + at + width);
  }
  return {std::move(values), {lengths.begin() + 1, lengths.end()}};
}

}  // namespace lockstep::detail

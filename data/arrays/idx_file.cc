#include <endian.h>

#include <array>
#include <map>

#include <fmt/ranges.h>

#include "data/arrays/array.h"

namespace lockstep::detail {

Array read_idx(Source& source) {
  const auto read_header = [&](void* data, std::size_t bytes) {
    if (source.read(data, bytes) != bytes) source.refuse("is too short to hold an IDX header");
  };
  std::array<std::uint8_t, 4> magic{};
  read_header(magic.data(), magic.size());
  if (magic[0] != 0 || magic[1] != 0 || magic[3] == 0) {
    source.refuse(
        fmt::format("is not an IDX file: it starts with the bytes {:02x}, not 00 00, a type and a "
                    "number of axes",
                    fmt::join(magic, " ")));
  }
  const std::map<int, StoredAs> types{{0x08, {'u', 1, true}}, {0x09, {'i', 1, true}},
                                      {0x0B, {'i', 2, true}}, {0x0C, {'i', 4, true}},
                                      {0x0D, {'f', 4, true}}, {0x0E, {'f', 8, true}}};
  if (!types.contains(magic[2]))
    source.refuse(fmt::format("has the unknown IDX element type {:#04x}", magic[2]));

  std::vector<std::uint32_t> lengths(magic[3]);
  read_header(lengths.data(), lengths.size() * sizeof(std::uint32_t));
  for (std::uint32_t& length : lengths) length = be32toh(length);
  return read_elements(source, {lengths.begin(), lengths.end()}, types.at(magic[2]));
}

}  // namespace lockstep::detail

// The header is a Python dictionary: {'descr': '<f4', 'fortran_order': False, 'shape': (3, 2), }
#include <cstring>

#include <fmt/format.h>

#include "base/encoding.h"
#include "base/text.h"
#include "data/arrays/array.h"

namespace lockstep::detail {
namespace {

constexpr std::size_t longest_npy_header = 1 << 16;

std::string read_header(Source& source, std::uint64_t& bytes) {
  const std::string start = source.read_string(8);
  if (start.size() < 8 || !start.starts_with("\x93NUMPY")) source.refuse("is not a NumPy file");
  if (start[6] < 1 || start[6] > 3)
    source.refuse(
        fmt::format("is in version {:d} of NumPy's format; Lockstep reads 1 to 3", start[6]));
  std::uint32_t length = 0;
  source.read(&length, start[6] == 1 ? 2 : 4);
  std::string header = source.read_string(std::min<std::size_t>(length, longest_npy_header));
  if (header.size() != length) source.refuse("is cut short or damaged, in its header");
  bytes = (start[6] == 1 ? 10 : 12) + length;
  std::erase_if(header, [](char c) { return c == ' ' || c == '\'' || c == '"'; });
  return header;
}

/// What follows `key`, up to one of `ends`.
std::string_view entry(const Source& source, std::string_view header, std::string_view key,
                       std::string_view ends) {
  const std::size_t at = header.find(key);
  const std::size_t end =
      at == std::string_view::npos ? at : header.find_first_of(ends, at + key.size());
  if (end == std::string_view::npos)
    source.refuse(fmt::format("is damaged: its header lacks {}", key));
  return header.substr(at + key.size(), end - at - key.size());
}

StoredAs parse_type(const Source& source, std::string_view descr) {
  if (descr.starts_with('[')) source.refuse("has named fields; save a plain array of numbers");
  const bool big_endian = descr.starts_with('>');
  const std::string_view name =
      descr.substr(std::min(descr.find_first_not_of("<>|="), descr.size()));
  if (name.starts_with('O'))
    source.refuse(
        "holds pickled Python objects; save it with .astype(float), or .astype(str) for labels");
  const char kind = name.empty() ? '?' : name.front();
  const std::size_t count =
      name.empty() ? 0 : parse_number<std::uint16_t>(name.substr(1)).value_or(0);
  const bool is_number = std::string_view("buif").find(kind) != std::string_view::npos &&
                         (count == 2 || count == 4 || count == 8 || (count == 1 && kind != 'f'));
  if (!is_number && !((kind == 'S' || kind == 'U') && count > 0)) {
    source.refuse(
        fmt::format("has the dtype {}; save it with .astype('float32')", quote(as_utf8(descr))));
  }
  return {kind, kind == 'U' ? 4 * count : count, big_endian};
}

std::vector<std::uint64_t> parse_shape(const Source& source, std::string_view text) {
  std::vector<std::uint64_t> shape;
  while (!text.empty()) {
    std::string_view digits = text.substr(0, text.find(','));
    text.remove_prefix(std::min(digits.size() + 1, text.size()));
    if (digits.ends_with('L')) digits.remove_suffix(1);  // From Python 2.
    const auto length = parse_number<std::uint64_t>(digits);
    if (!length) source.refuse("is damaged: its header has no valid shape");
    shape.push_back(*length);
  }
  return shape;
}

}  // namespace

NpyHeader read_npy_header(Source& source) {
  std::uint64_t bytes = 0;
  const std::string header = read_header(source, bytes);
  StoredAs type = parse_type(source, entry(source, header, "descr:", ",}"));
  const std::string_view order = entry(source, header, "fortran_order:", ",}");
  if (order != "True" && order != "False")
    source.refuse("is damaged: its header has no valid fortran_order");
  type.column_major = order == "True";
  return {parse_shape(source, entry(source, header, "shape:(", ")")), type, bytes};
}

Array read_npy(Source& source) {
  const NpyHeader header = read_npy_header(source);
  return read_elements(source, header.shape, header.type);
}

}  // namespace lockstep::detail

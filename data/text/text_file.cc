#include <lockstep/data/detail/text_file.h>

#include "base/encoding.h"
#include "base/errors.h"
#include "base/text.h"
#include "data/files/source.h"

namespace lockstep::detail {
namespace {

std::string read_decoded(InputFile& file) {
  constexpr std::size_t piece_bytes = 1 << 20;
  std::string piece = file.read_string(piece_bytes);
  const std::string encoding = wide_encoding_of(piece);
  Decoder decoder(encoding);
  for (std::string text;; piece = file.read_string(piece_bytes)) {
    const std::optional<std::string> more = decoder.decode(piece, piece.empty());
    if (!more) file.refuse(fmt::format("starts as {}, but is damaged further on", encoding));
    if (more->find('\0') != std::string::npos)
      file.refuse(
          "is not text. A file of token numbers must have a name that ends in .bin or .npy");
    if (piece.empty()) return text;
    text += *more;
    // Its tokens will take four bytes each.
    if (const auto excess = too_large(4 * text.size())) {
      file.refuse(fmt::format(
          "has tokens that take {}. Save them as a .bin file, which stays on the disk", *excess));
    }
  }
}

}  // namespace

TextFile read_text_file(const std::filesystem::path& path) {
  InputFile file(path);
  const std::string all = read_decoded(file);
  TextFile result;
  result.text.reserve(all.size());
  std::string_view rest = all;
  if (rest.starts_with("\uFEFF")) rest.remove_prefix(3);
  // Line by line, so that one stray byte does not change how all the other lines are read.
  for (std::int64_t number = 1; !rest.empty(); ++number) {
    const std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
    const std::string decoded = as_utf8(line);
    if (decoded != line && result.warnings.empty()) {
      result.warnings.push_back(fmt::format(
          "line {} of {} is not UTF-8, so it and any others like it are read as Windows-1252",
          number, file.name()));
    }
    result.text += decoded;
    rest.remove_prefix(line.size());
    if (rest.empty()) break;
    result.text += '\n';
    rest.remove_prefix(rest.starts_with("\r\n") ? 2 : 1);
  }
  return result;
}

std::string describe_json_error(std::string_view message) {
  message.remove_prefix(std::min(message.find("] ") + 2, message.size()));
  return std::string(message.substr(0, message.find("; last read")).substr(0, 200));
}

}  // namespace lockstep::detail

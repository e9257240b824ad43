#include <lockstep/data/detail/text_file.h>

#include "base/encoding.h"
#include "base/errors.h"
#include "base/text.h"
#include "data/files/source.h"

namespace lockstep::detail {
namespace {

// What a file is read for decides how large it may be, and what to say if it is unfit.
struct Use {
  std::size_t memory_per_byte;
  std::string_view if_binary;
  std::string_view if_too_large;
};

std::string read_decoded(InputFile& file, const Use& use) {
  constexpr std::size_t piece_bytes = 1 << 20;
  std::string piece = file.read_string(piece_bytes);
  const std::string encoding = wide_encoding_of(piece);
  Decoder decoder(encoding);
  for (std::string text;; piece = file.read_string(piece_bytes)) {
    const std::optional<std::string> more = decoder.decode(piece, piece.empty());
    if (!more) file.refuse(fmt::format("starts as {}, but is damaged further on", encoding));
    if (more->find('\0') != std::string::npos)
      file.refuse(fmt::format("is not text. {}", use.if_binary));
    if (piece.empty()) return text;
    text += *more;
    if (const auto excess = too_large(use.memory_per_byte * text.size()))
      file.refuse(fmt::format("would take {}. {}", *excess, use.if_too_large));
  }
}

TextFile read_lines(const std::filesystem::path& path, const Use& use) {
  InputFile file(path);
  const std::string all = read_decoded(file, use);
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

}  // namespace

TextFile read_text_file(const std::filesystem::path& path) {
  return read_lines(
      path, {.memory_per_byte = 4,  // A byte may become a token.
             .if_binary = "A file of token numbers must have a name that ends in .bin or .npy",
             .if_too_large = "Save its tokens as a .bin file, which stays on the disk"});
}

std::string read_model_text(const std::filesystem::path& path) {
  constexpr std::string_view advice = "It may be damaged, so copy it again";
  // Each of a JSON file's values becomes an object of its own.
  return read_lines(path, {.memory_per_byte = 32, .if_binary = advice, .if_too_large = advice})
      .text;
}

std::string describe_json_error(std::string_view message) {
  message.remove_prefix(std::min(message.find("] ") + 2, message.size()));
  return std::string(message.substr(0, message.find("; last read")).substr(0, 200));
}

}  // namespace lockstep::detail

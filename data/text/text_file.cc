#include <utility>

#include <lockstep/data/detail/text_file.h>

#include "base/errors.h"
#include "data/files/decoded_file.h"

namespace lockstep::detail {
namespace {

// What a file is read for decides how large it may be, and what to say if it is unfit.
struct Use {
  std::size_t memory_per_byte;
  DecodedFile::Options decoding;
  std::string_view if_too_large;
};

TextFile read_whole(const std::filesystem::path& path, const Use& use, std::uint64_t earlier) {
  DecodedFile file(path, use.decoding);
  TextFile result;
  while (!file.is_at_end()) {
    const std::uint64_t before = earlier + result.text.size();
    result.text += file.read(1 << 20);
    const std::uint64_t bytes = earlier + result.text.size();
    // Finding the limit takes longer than reading a small file, so ask once for each 64 KiB.
    if (bytes >> 16 == before >> 16) continue;
    if (const auto excess = too_large(use.memory_per_byte * bytes)) {
      bad_input("{}{} would take {}. {}", path.string(),
                earlier > 0 ? " and the files before it" : "", *excess, use.if_too_large);
    }
  }
  result.text = with_plain_line_ends(std::move(result.text));
  file.report(result.warnings);
  return result;
}

}  // namespace

std::string with_plain_line_ends(std::string text) {
  std::size_t kept = 0;
  char previous = 0;
  for (const char c : text) {
    if (std::exchange(previous, c) != '\r' || c != '\n') text[kept++] = c == '\r' ? '\n' : c;
  }
  text.resize(kept);
  return text;
}

TextFile read_text_file(const std::filesystem::path& path, std::uint64_t earlier_bytes) {
  return read_whole(
      path,
      {.memory_per_byte = 4,  // A byte may become a token.
       .decoding = {.if_binary =
                        "If it holds token numbers, give it a name that ends in .bin or .npy",
                    .is_prose = true},
       .if_too_large = "Save its tokens as a .bin file, which stays on the disk"},
      earlier_bytes);
}

std::string read_model_text(const std::filesystem::path& path) {
  constexpr std::string_view advice = "It may be damaged, so copy it again";
  // Each of a JSON file's values becomes an object of its own.
  return read_whole(
             path,
             {.memory_per_byte = 32, .decoding = {.if_binary = advice}, .if_too_large = advice}, 0)
      .text;
}

std::string describe_json_error(std::string_view message) {
  message.remove_prefix(std::min(message.find("] ") + 2, message.size()));
  return std::string(message.substr(0, message.find("; last read")).substr(0, 200));
}

}  // namespace lockstep::detail

#include <utility>

#include <lockstep/data/detail/text_file.h>

#include "data/files/decoded_file.h"

namespace lockstep::detail {

std::string with_plain_line_ends(std::string text) {
  std::size_t kept = 0;
  char previous = 0;
  for (const char c : text) {
    if (std::exchange(previous, c) != '\r' || c != '\n') text[kept++] = c == '\r' ? '\n' : c;
  }
  text.resize(kept);
  return text;
}

std::string read_model_text(const std::filesystem::path& path) {
  constexpr std::uint64_t memory_per_byte = 32;  // Each JSON value becomes an object of its own.
  Warnings unused;
  return with_plain_line_ends(
      DecodedFile(path, unused).read_all(memory_per_byte, "It may be damaged, so copy it again"));
}

std::string describe_json_error(std::string_view message) {
  message.remove_prefix(std::min(message.find("] ") + 2, message.size()));
  return std::string(message.substr(0, message.find("; last read")).substr(0, 200));
}

}  // namespace lockstep::detail

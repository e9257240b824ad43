#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::detail {

struct TextFile {
  std::string text;
  std::vector<std::string> warnings;
};

/// All of a file as UTF-8, with no byte-order mark, and with "\n" to end each line. The file may be
/// gzipped, and in any encoding that a table may. Throws an Error of kind `input` that names it.
/// The `earlier_bytes` of other texts count toward the limit on its size.
TextFile read_text_file(const std::filesystem::path& path, std::uint64_t earlier_bytes = 0);

/// The same for a file of a model's folder, such as config.json.
std::string read_model_text(const std::filesystem::path& path);

/// With "\n" for every kind of line ending.
std::string with_plain_line_ends(std::string text);

/// The JSON library's message, without its code and fit for a terminal.
std::string describe_json_error(std::string_view message);

}  // namespace lockstep::detail

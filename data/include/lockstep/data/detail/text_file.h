#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace lockstep::detail {

/// All of a file of a model's folder, such as config.json, as UTF-8 with "\n" to end each line. The
/// file may be gzipped, and in any encoding that a table may have. Throws an Error of kind `input`
/// that names it.
std::string read_model_text(const std::filesystem::path& path);

/// With "\n" for every kind of line ending.
std::string with_plain_line_ends(std::string text);

/// The JSON library's message, without its code and fit for a terminal.
std::string describe_json_error(std::string_view message);

}  // namespace lockstep::detail

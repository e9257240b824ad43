// Telling from a file's first bytes that it is not what its reader takes it for.
#pragma once

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

namespace lockstep::detail {

/// The formats that one reader takes, and all others must refuse.
enum class FileFormat : std::uint8_t { other, zip, png, jpeg, safetensors };
using FileFormats = std::initializer_list<FileFormat>;

/// How much of a file's start the functions below can use.
inline constexpr std::size_t telling_bytes = 1 << 16;

FileFormat format_of(std::string_view start);
bool is_gzip(std::string_view start);

/// If the file is in a known format that is not `wanted`, this returns what it is and what to do,
/// such as "a Parquet file; save it as CSV or .npz".
std::optional<std::string> foreign_format(const std::filesystem::path& path, std::string_view start,
                                          FileFormats wanted);

/// Such as ".jpg": in lower case, and without a final ".gz".
std::string ending_of(const std::filesystem::path& path);

}  // namespace lockstep::detail

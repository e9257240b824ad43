// Finding a user's files, and telling from their names what they are for.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace lockstep::detail {

using Paths = std::vector<std::filesystem::path>;

/// False too for a link that leads nowhere.
bool is_folder(const std::filesystem::path& path);

/// What a folder holds, in the order of the names' bytes. It leaves out hidden files, and others
/// that a system puts there by itself.
Paths entries_of(const std::filesystem::path& folder);
Paths folders_in(const std::filesystem::path& folder);

/// The files among those, with each folder's own files in its place.
Paths files_under(const std::filesystem::path& folder, int depth = 0);

/// The part of a data set that a file or a folder is for.
enum class Split : std::uint8_t { train, validation, development, test, unnamed };

/// The runs of ASCII letters and digits, in lower case. Some may be empty.
std::vector<std::string> words_in(const std::string& name);
Split split_called(const std::string& word);

}  // namespace lockstep::detail

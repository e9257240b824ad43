// Asking what a path is. If the system will not say, these throw an Error of kind `input`. To
// answer "no" instead would let a caller skip a user's data, or replace it.
#pragma once

#include <filesystem>

#include "base/errors.h"

namespace lockstep::detail {

inline std::filesystem::file_type type_of_file(const std::filesystem::path& path,
                                               bool follows_link) {
  std::error_code error;
  const auto found = follows_link ? status(path, error) : symlink_status(path, error);
  if (!status_known(found)) bad_input("{} cannot be read: {}", path.string(), error.message());
  return found.type();
}

/// Both are false for a link that leads nowhere.
inline bool is_folder(const std::filesystem::path& path) {
  return type_of_file(path, /*follows_link=*/true) == std::filesystem::file_type::directory;
}
inline bool is_plain_file(const std::filesystem::path& path) {
  return type_of_file(path, /*follows_link=*/true) == std::filesystem::file_type::regular;
}

/// True even for a link that leads nowhere.
inline bool is_there(const std::filesystem::path& path) {
  return type_of_file(path, /*follows_link=*/false) != std::filesystem::file_type::not_found;
}

}  // namespace lockstep::detail

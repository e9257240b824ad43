// Writing what users keep. Every failure is an Error of kind `storage` that names the file.
#pragma once

#include <filesystem>
#include <string_view>

#include "base/os/descriptor.h"

namespace lockstep::detail {

/// A file that appears whole or not at all. It is written under a temporary name, and until
/// `commit` an earlier file of its name stays as it is.
class NewFile {
 public:
  explicit NewFile(std::filesystem::path path);
  ~NewFile();
  NewFile(const NewFile&) = delete;
  NewFile& operator=(const NewFile&) = delete;

  void write(std::string_view bytes);

  /// Syncs it to the disk, and gives it its name. More can then be appended.
  void commit();

 private:
  [[noreturn]] void fail() const;

  std::filesystem::path path_;
  std::filesystem::path temporary_;  ///< Empty once committed.
  Descriptor file_;
};

void replace_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace lockstep::detail

// Writing what users keep. Every failure is an Error of kind `storage` that names the file.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <cstdio>
#include <filesystem>
#include <string_view>

#include "base/errors.h"
#include "base/os/console.h"
#include "base/os/descriptor.h"
#include "base/os/process.h"
#include "base/text.h"

namespace lockstep::detail {

/// A file that appears whole or not at all. It is written under a temporary name, and until
/// `commit` an earlier file of its name stays as it is.
class NewFile {
 public:
  explicit NewFile(std::filesystem::path path) : path_(std::move(path)) {
    check_is_local(path_);
    // Several processes may write one path at once, so each has a temporary name of its own.
    const std::string name = path_.filename().string().substr(0, 200);
    temporary_ = path_.parent_path() / fmt::format(".{}.{:.12}.partial", name, random_token());
    // Nobody else may use it who could not use the file that it replaces.
    struct stat earlier{};
    const mode_t mode = stat(path_.c_str(), &earlier) == 0 ? 0600 | (earlier.st_mode & 0066) : 0666;
    file_ = Descriptor(open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
    if (!file_) fail();
  }
  ~NewFile() {
    if (!temporary_.empty()) unlink(temporary_.c_str());
  }
  NewFile(const NewFile&) = delete;
  NewFile& operator=(const NewFile&) = delete;

  void write(std::string_view bytes) {
    if (!file_) file_ = Descriptor(open(path_.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
    if (!file_ || !write_fully(file_.get(), bytes)) fail();
  }

  /// Syncs it to the disk, and gives it its name. More can then be appended.
  void commit() {
    // Closed first, since an object store uploads a file when it is closed, and only then renames.
    if (!sync_if_possible(file_) || close(file_.release()) != 0) fail();
    if (std::rename(temporary_.c_str(), path_.c_str()) != 0) fail();
    temporary_.clear();
    // The name lasts only once its folder is synced.
    const Descriptor folder(open((path_.parent_path() / ".").c_str(), O_RDONLY | O_CLOEXEC));
    if (folder && !sync_if_possible(folder)) fail();
  }

 private:
  /// Mounted object stores cannot sync a folder, and some not even a file.
  static bool sync_if_possible(const Descriptor& file) {
    return fsync(file.get()) == 0 || errno == EINVAL || errno == ENOTSUP || errno == ENOSYS;
  }

  [[noreturn]] void fail() const {
    throw_error(ErrorKind::storage, "cannot write {}: {}. What was saved before is whole",
                path_.string(), last_system_error());
  }

  std::filesystem::path path_;
  std::filesystem::path temporary_;  ///< Empty once committed.
  Descriptor file_;
};

inline void replace_file(const std::filesystem::path& path, std::string_view bytes) {
  NewFile file(path);
  file.write(bytes);
  file.commit();
}

}  // namespace lockstep::detail

#include "base/os/output_file.h"

#include <fcntl.h>

#include <cstdio>

#include "base/errors.h"
#include "base/os/console.h"
#include "base/os/process.h"
#include "base/text.h"

namespace lockstep::detail {

namespace {

/// Mounted object stores cannot sync a folder, and some not even a file.
bool sync_if_possible(const Descriptor& file) {
  return fsync(file.get()) == 0 || errno == EINVAL || errno == ENOTSUP || errno == ENOSYS;
}

}  // namespace

// Several processes may write one path at once, so each has a temporary name of its own.
NewFile::NewFile(std::filesystem::path path)
    : path_(std::move(path)),
      temporary_(path_.parent_path() / fmt::format(".{}.{:.12}.partial",
                                                   path_.filename().string().substr(0, 200),
                                                   random_token())) {
  check_is_local(path_);
  file_ = Descriptor(open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file_) fail();
}

NewFile::~NewFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void NewFile::write(std::string_view bytes) {
  if (!file_) file_ = Descriptor(open(path_.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
  if (!file_ || !write_fully(file_.get(), bytes)) fail();
}

// Closed first, because an object store uploads a file when it is closed, and only then renames it.
void NewFile::commit() {
  if (!sync_if_possible(file_) || close(file_.release()) != 0) fail();
  if (std::rename(temporary_.c_str(), path_.c_str()) != 0) fail();
  temporary_.clear();
  // The name lasts only once its folder is synced.
  const Descriptor folder(open((path_.parent_path() / ".").c_str(), O_RDONLY | O_CLOEXEC));
  if (folder && !sync_if_possible(folder)) fail();
}

void NewFile::fail() const {
  throw_error(ErrorKind::storage, "cannot write {}: {}. What was saved before is whole",
              path_.string(), last_system_error());
}

void replace_file(const std::filesystem::path& path, std::string_view bytes) {
  NewFile file(path);
  file.write(bytes);
  file.commit();
}

}  // namespace lockstep::detail

#include "base/os/output_file.h"

#include <fcntl.h>

#include <cstdio>

#include "base/errors.h"
#include "base/os/console.h"
#include "base/text.h"

namespace lockstep::detail {

NewFile::NewFile(std::filesystem::path path)
    : path_(std::move(path)),
      temporary_(path_.parent_path() / ("." + path_.filename().string() + ".partial")) {
  unlink(temporary_.c_str());  // Left by a kill.
  file_ = Descriptor(open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file_) fail();
}

NewFile::~NewFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void NewFile::write(std::string_view bytes) const {
  if (!write_fully(file_.get(), bytes)) fail();
}

void NewFile::commit() {
  if (fsync(file_.get()) != 0 || std::rename(temporary_.c_str(), path_.c_str()) != 0) fail();
  temporary_.clear();
  // The name lasts only once its folder is synced. Some file systems cannot do that.
  const Descriptor folder(open((path_.parent_path() / ".").c_str(), O_RDONLY | O_CLOEXEC));
  if (folder && fsync(folder.get()) != 0 && errno != EINVAL) fail();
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

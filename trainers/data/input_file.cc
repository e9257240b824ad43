#include "trainers/data/input_file.h"

#include <zlib.h>

#include "comm/text.h"

namespace lockstep::detail {

InputFile::InputFile(const std::filesystem::path& path) : Source(path.string()) {
  std::error_code error;
  const std::uintmax_t size = std::filesystem::file_size(path, error);
  if (error == std::errc::not_supported) refuse("is not a plain file; save its contents to one");
  if (error) refuse("cannot be read: " + error.message());
  file_ = {gzopen(path.c_str(), "rbe"), gzclose};
  if (!file_) refuse("cannot be opened: " + last_system_error());
  gzbuffer(file_.get(), 1 << 17);
  capacity_ = gzdirect(file_.get()) != 0 ? size : size * best_deflate_ratio;
}

std::size_t InputFile::read(void* data, std::size_t bytes) {
  const std::size_t count = gzfread(data, 1, bytes, file_.get());
  int status = Z_OK;
  gzerror(file_.get(), &status);
  if (status == Z_ERRNO) refuse("cannot be read: " + last_system_error());
  if (status == Z_BUF_ERROR) refuse("is cut short: its gzip data ends early. Fetch it again.");
  if (status != Z_OK) refuse("is damaged: its gzip data does not check out. Fetch it again.");
  return count;
}

}  // namespace lockstep::detail

#include "trainers/data/input_file.h"

#include <zlib.h>

#include "comm/errors.h"
#include "comm/text.h"

namespace lockstep::detail {

InputFile::InputFile(std::filesystem::path path)
    : path_(std::move(path)), file_(gzopen(path_.c_str(), "rbe"), gzclose) {
  if (!file_) refuse("cannot be opened: " + last_system_error());
  gzbuffer(file_.get(), 1 << 17);
  std::error_code error;
  const std::uintmax_t size = std::filesystem::file_size(path_, error);
  if (error) refuse("cannot be read: " + error.message());
  constexpr std::uint64_t best_deflate_ratio = 1032;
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

void InputFile::refuse(std::string_view problem) const {
  bad_input("{} {}", path_.string(), problem);
}

}  // namespace lockstep::detail

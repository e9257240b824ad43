#include "data/files/source.h"

#include <algorithm>

#include <zlib.h>

#include <lockstep/base/memory.h>

#include "base/errors.h"
#include "base/text.h"

namespace lockstep::detail {

std::string Source::read_string(std::size_t most_bytes) {
  // It grows with what is there, so that a short file costs little.
  std::string bytes;
  for (std::size_t room = 4096;; room *= 8) {
    const std::size_t held = bytes.size();
    const std::size_t wanted = std::min(room, most_bytes);
    bytes.resize(wanted);
    bytes.resize(held + read(bytes.data() + held, wanted - held));
    if (bytes.size() < wanted || wanted == most_bytes) return bytes;
  }
}

std::string Source::read_all(std::uint64_t memory_per_byte, std::string_view advice,
                             std::uint64_t earlier) {
  std::string bytes;
  for (std::string more; !(more = read_string(1 << 20)).empty();) {
    bytes += more;
    if (const auto excess = too_large(memory_per_byte * (earlier + bytes.size())))
      refuse(fmt::format("{}would take {}. {}", earlier > 0 ? "and the files before it " : "",
                         *excess, advice));
  }
  return bytes;
}

void Source::refuse(std::string_view problem) const { bad_input("{} {}", name_, problem); }

std::optional<std::string> too_large(std::uint64_t bytes) {
  // Finding the limit takes longer than reading a small file.
  static const MemoryLimit limit = lowest_memory_limit();
  if (bytes <= limit.bytes / 3) return std::nullopt;
  return "over a third of " + limit.name;
}

InputFile::InputFile(const std::filesystem::path& path, FileFormats wanted)
    : Source(path.string()) {
  check_is_local(path);
  std::error_code error;
  const std::uintmax_t size = std::filesystem::file_size(path, error);
  if (error == std::errc::not_supported) refuse("is not a plain file; save its contents to one");
  if (error) refuse("cannot be read: " + error.message());
  file_ = {std::fopen(path.c_str(), "rbe"), std::fclose};
  if (!file_) refuse("cannot be opened: " + last_system_error());
  const auto read_start = [&] {
    start_.resize(telling_bytes);
    start_.resize(read_from_disk(start_.data(), start_.size()));
  };
  read_start();
  capacity_ = size;
  if (is_gzip(start_)) {
    gzipped_ = {gzopen(path.c_str(), "rbe"), gzclose};
    if (!gzipped_) refuse("cannot be opened: " + last_system_error());
    gzbuffer(gzipped_.get(), 1 << 17);
    read_start();
    capacity_ = size * best_deflate_ratio;
  }
  if (const auto what = foreign_format(path, start_, wanted)) refuse("is " + *what);
}

std::size_t InputFile::read(void* data, std::size_t bytes) {
  const std::size_t count = start_.copy(static_cast<char*>(data), bytes, start_read_);
  start_read_ += count;
  return count + read_from_disk(static_cast<char*>(data) + count, bytes - count);
}

std::size_t InputFile::read_from_disk(void* data, std::size_t bytes) {
  if (!gzipped_) {
    const std::size_t count = std::fread(data, 1, bytes, file_.get());
    if (std::ferror(file_.get()) != 0) refuse("cannot be read: " + last_system_error());
    return count;
  }
  const std::size_t count = gzfread(data, 1, bytes, gzipped_.get());
  int status = Z_OK;
  gzerror(gzipped_.get(), &status);
  if (status == Z_ERRNO) refuse("cannot be read: " + last_system_error());
  if (status == Z_BUF_ERROR) refuse("is cut short: its gzip data ends early. Fetch it again.");
  if (status != Z_OK) refuse("is damaged: its gzip data does not check out. Fetch it again.");
  return count;
}

}  // namespace lockstep::detail

#include <sys/stat.h>
#include <unistd.h>
#include <zip.h>

#include <algorithm>

#include <zlib.h>

#include <lockstep/base/memory.h>

#include "data/files/files.h"

namespace lockstep::detail {
namespace {

class ZipMember : public Source {
 public:
  ZipMember(zip_t* archive, const std::filesystem::path& path, const std::string& member)
      : Source(fmt::format("{} in {}", member, path.string())),
        file_(zip_fopen(archive, member.c_str(), 0), zip_fclose) {
    zip_stat_t status{};
    if (!file_ || zip_stat(archive, member.c_str(), 0, &status) != 0)
      refuse("cannot be read: {}", zip_strerror(archive));
    capacity_ =
        std::min<std::uint64_t>(status.size, std::filesystem::file_size(path) * best_deflate_ratio);
  }

  std::size_t read(void* data, std::size_t bytes) override {
    std::size_t total = 0;
    while (total < bytes) {
      const zip_int64_t count = zip_fread(file_.get(), static_cast<char*>(data) + total,
                                          std::min<std::size_t>(bytes - total, 1 << 30));
      if (count < 0) refuse("is damaged: {}. Fetch it again.", zip_file_strerror(file_.get()));
      if (count == 0) break;
      total += count;
    }
    return total;
  }

 private:
  std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file_;
};

std::optional<FileStamp> stamp_of(int file) {
  struct stat status{};
  if (fstat(file, &status) != 0) return std::nullopt;
  return FileStamp{status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

}  // namespace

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
      refuse("{}would take {}. {}", earlier > 0 ? "and the files before it " : "", *excess, advice);
  }
  return bytes;
}

std::optional<std::string> too_large(std::uint64_t bytes) {
  // Finding the limit takes longer than reading a small file.
  static const MemoryLimit limit = lowest_memory_limit();
  if (bytes <= limit.bytes / 3) return std::nullopt;
  return "over a third of " + limit.name;
}

std::optional<std::string> read_unchanged(int file, const FileStamp& stamp, std::int64_t offset,
                                          std::span<char> out) {
  for (ssize_t count = 1; !out.empty() && count > 0; offset += count, out = out.subspan(count)) {
    count = TEMP_FAILURE_RETRY(pread(file, out.data(), out.size(), offset));
    if (count < 0) return "cannot be read: " + last_system_error();
  }
  const auto now = stamp_of(file);
  if (!now) return "cannot be read: " + last_system_error();
  if (*now != stamp)
    return "was changed while it was in use. Wait until it is complete, and try again";
  if (!out.empty()) return "is cut short";
  return std::nullopt;
}

InputFile::InputFile(const std::filesystem::path& path, FileFormats wanted)
    : Source(path.string()) {
  check_is_local(path);
  std::error_code error;
  // This comes first, since opening a pipe would wait for a writer.
  (void)std::filesystem::file_size(path, error);
  if (error == std::errc::not_supported) refuse("is not a plain file; save its contents to one");
  if (error) refuse("cannot be read: {}", error.message());
  file_ = {std::fopen(path.c_str(), "rbe"), std::fclose};
  const auto stamp = file_ ? stamp_of(fileno(file_.get())) : std::nullopt;
  if (!stamp) refuse("cannot be opened: {}", last_system_error());
  stamp_ = *stamp;
  constexpr std::size_t start_bytes = 1 << 16;
  start_ = read_string(start_bytes);
  if (is_gzip(start_)) {
    gzipped_ = {gzopen(path.c_str(), "rbe"), gzclose};
    if (!gzipped_) refuse("cannot be opened: {}", last_system_error());
    gzbuffer(gzipped_.get(), 1 << 17);
    start_ = read_string(start_bytes);
  }
  if (gzipped_ ? gzrewind(gzipped_.get()) != 0 : std::fseek(file_.get(), 0, SEEK_SET) != 0)
    refuse("cannot be read: {}", last_system_error());
  capacity_ = stamp_.bytes * (gzipped_ ? best_deflate_ratio : 1);
  if (const auto what = foreign_format(path, start_, wanted)) refuse("is {}", *what);
}

std::size_t InputFile::read(void* data, std::size_t bytes) {
  if (!gzipped_) {
    const std::size_t count = std::fread(data, 1, bytes, file_.get());
    if (std::ferror(file_.get()) != 0) refuse("cannot be read: {}", last_system_error());
    return count;
  }
  const std::size_t count = gzfread(data, 1, bytes, gzipped_.get());
  int status = Z_OK;
  gzerror(gzipped_.get(), &status);
  if (status == Z_ERRNO) refuse("cannot be read: {}", last_system_error());
  if (status == Z_BUF_ERROR) refuse("is cut short: its gzip data ends early. Fetch it again.");
  if (status != Z_OK) refuse("is damaged: its gzip data does not check out. Fetch it again.");
  return count;
}

void InputFile::read_at(std::int64_t offset, std::span<char> out) const {
  if (const auto problem = read_unchanged(fileno(file_.get()), stamp_, offset, out))
    refuse("{}", *problem);
}

std::vector<std::pair<std::string, Opener>> members_of_zip(const std::filesystem::path& path) {
  const std::shared_ptr<zip_t> archive(zip_open(path.c_str(), ZIP_RDONLY, nullptr), zip_discard);
  if (!archive) {
    bad_input(
        "{} is cut short or damaged: it starts as a zip file, but has no valid list of contents",
        path.string());
  }
  std::vector<std::pair<std::string, Opener>> members;
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
    // The name lives as long as the archive, and the opener keeps that alive.
    if (const char* name = zip_get_name(archive.get(), index, 0))
      members.emplace_back(name,
                           [=] { return std::make_unique<ZipMember>(archive.get(), path, name); });
  }
  return members;
}

}  // namespace lockstep::detail

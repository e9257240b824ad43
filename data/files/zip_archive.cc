#include <zip.h>

#include <algorithm>

#include "base/errors.h"
#include "data/files/source.h"

namespace lockstep::detail {
namespace {

class Member : public Source {
 public:
  Member(zip_t* archive, const std::filesystem::path& path, const std::string& member)
      : Source(fmt::format("{} in {}", member, path.string())),
        file_(zip_fopen(archive, member.c_str(), 0), zip_fclose) {
    zip_stat_t status{};
    if (!file_ || zip_stat(archive, member.c_str(), 0, &status) != 0)
      refuse(fmt::format("cannot be read: {}", zip_strerror(archive)));
    capacity_ =
        std::min<std::uint64_t>(status.size, std::filesystem::file_size(path) * best_deflate_ratio);
  }

  std::size_t read(void* data, std::size_t bytes) override {
    std::size_t total = 0;
    while (total < bytes) {
      const zip_int64_t count = zip_fread(file_.get(), static_cast<char*>(data) + total,
                                          std::min<std::size_t>(bytes - total, 1 << 30));
      if (count < 0)
        refuse(fmt::format("is damaged: {}. Fetch it again.", zip_file_strerror(file_.get())));
      if (count == 0) break;
      total += count;
    }
    return total;
  }

 private:
  std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file_;
};

}  // namespace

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
                           [=] { return std::make_unique<Member>(archive.get(), path, name); });
  }
  return members;
}

}  // namespace lockstep::detail

#include <algorithm>
#include <array>
#include <cctype>
#include <fstream>
#include <set>

#include "data/files/files.h"

namespace lockstep::detail {
namespace {

namespace fs = std::filesystem;

bool has_picture_ending(const fs::path& file) {
  static const std::set<std::string> endings{".png",  ".jpg",  ".jpeg", ".jfif", ".bmp",
                                             ".gif",  ".tif",  ".tiff", ".webp", ".heic",
                                             ".heif", ".avif", ".jxl",  ".pgm",  ".ppm"};
  return endings.contains(ending_of(file));
}

bool has_picture_within(const fs::path& folder, int levels) {
  return std::ranges::any_of(entries_of(folder), [&](const fs::path& entry) {
    return has_picture_ending(entry) ||
           (levels > 1 && is_folder(entry) && has_picture_within(entry, levels - 1));
  });
}

}  // namespace

Paths entries_of(const fs::path& folder) {
  // The last three are at the top of a disk, where an ordinary user may be unable to read them.
  static const std::set<std::string> litter{"Thumbs.db",
                                            "desktop.ini",
                                            "__MACOSX",
                                            "@eaDir",
                                            "lost+found",
                                            "$RECYCLE.BIN",
                                            "System Volume Information"};
  std::error_code error;
  Paths entries;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (!name.starts_with('.') && !litter.contains(name)) entries.push_back(entry->path());
  }
  if (error) bad_input("cannot read the folder '{}': {}", folder.string(), error.message());
  std::ranges::sort(entries);
  return entries;
}

Paths folders_in(const fs::path& folder) {
  Paths folders = entries_of(folder);
  std::erase_if(folders, std::not_fn(is_folder));
  return folders;
}

Paths files_under(const fs::path& folder, int depth) {
  if (depth > 32)
    bad_input("{} is over 32 folders deep; a link may lead in a circle", folder.string());
  Paths files;
  for (const fs::path& entry : entries_of(folder))
    std::ranges::move(is_folder(entry) ? files_under(entry, depth + 1) : Paths{entry},
                      std::back_inserter(files));
  return files;
}

std::vector<std::string> words_in(const std::string& name) {
  std::vector<std::string> words{""};
  for (const unsigned char c : name) {
    if (std::isalnum(c) != 0) {
      words.back() += static_cast<char>(std::tolower(c));
    } else {
      words.emplace_back();
    }
  }
  return words;
}

Split split_called(const std::string& word) {
  if (word == "train" || word == "training") return Split::train;
  if (word == "val" || word == "valid" || word == "validation") return Split::validation;
  if (word == "dev" || word == "eval") return Split::development;
  return word == "test" || word == "testing" || word == "t10k" ? Split::test : Split::unnamed;
}

bool seems_to_hold_pictures(const fs::path& folder) {
  const Paths folders = folders_in(folder);
  const auto with_pictures = std::ranges::count_if(
      folders, [](const fs::path& one) { return has_picture_within(one, 2); });
  return has_picture_within(folder, 1) ||
         (with_pictures > 0 && 2 * with_pictures >= std::ssize(folders));
}

bool is_picture(const fs::path& file) {
  if (has_picture_ending(file)) return true;
  if (!is_plain_file(file)) return false;
  std::array<char, 8> start{};
  std::ifstream bytes(file, std::ios::binary);
  if (!bytes) bad_input("{} cannot be opened: {}", file.string(), last_system_error());
  bytes.read(start.data(), start.size());
  const FileFormat format = format_of({start.data(), start.size()});
  return format == FileFormat::png || format == FileFormat::jpeg;
}

}  // namespace lockstep::detail

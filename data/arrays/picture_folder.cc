#include <algorithm>
#include <fstream>
#include <map>
#include <set>

#include "base/encoding.h"
#include "base/errors.h"
#include "data/arrays/pictures.h"
#include "data/columns/cells.h"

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

bool seems_to_hold_pictures(const fs::path& folder) {
  const Paths folders = folders_in(folder);
  const auto with_pictures = std::ranges::count_if(
      folders, [](const fs::path& one) { return has_picture_within(one, 2); });
  return has_picture_within(folder, 1) ||
         (with_pictures > 0 && 2 * with_pictures >= std::ssize(folders));
}

bool is_picture(const fs::path& file) {
  if (has_picture_ending(file)) return true;
  std::array<char, 8> start{};
  if (std::error_code ignored; fs::is_regular_file(file, ignored))
    std::ifstream(file, std::ios::binary).read(start.data(), start.size());
  const FileFormat format = format_of({start.data(), start.size()});
  return format == FileFormat::png || format == FileFormat::jpeg;
}

Array labels_of(const Paths& pictures, const fs::path& folder) {
  Array labels{folder, {pictures.size()}};
  for (const fs::path& file : pictures) {
    const fs::path within = file.lexically_relative(folder);
    if (!within.has_parent_path()) {
      bad_input("{} has no class. Put each picture in a folder that is named after its class",
                file.string());
    }
    labels.texts.push_back(*within.begin());
  }
  std::map<Identity, std::string> classes;
  for (const std::string& name : std::set(labels.texts.begin(), labels.texts.end())) {
    if (const auto [first, is_new] = classes.emplace(Identity(as_utf8(name)), name); !is_new) {
      bad_input(
          "the folders {} and {} would be one class, since labels match in any case and numbers by "
          "their value. Join them, or rename one",
          (folder / first->second).string(), (folder / name).string());
    }
  }
  return labels;
}

}  // namespace lockstep::detail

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
  std::error_code error;  // As for a file, or a folder that is closed to this user.
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (has_picture_ending(*entry) || (levels > 1 && has_picture_within(*entry, levels - 1)))
      return true;
  }
  return false;
}

void add_files(const fs::path& folder, int depth, PictureFolder& found) {
  if (depth > 16)
    bad_input("{} has folders over 16 deep; a link may lead in a circle", found.path.string());
  for (const fs::path& entry : entries_of(folder)) {
    if (std::error_code broken_link; fs::is_directory(entry, broken_link)) {
      add_files(entry, depth + 1, found);
    } else {
      (is_picture(entry) ? found.pictures : found.others).push_back(entry);
    }
  }
}

/// Empty if the picture lies in `folder` itself.
std::string class_of(const fs::path& picture, const fs::path& folder) {
  const fs::path within = picture.lexically_relative(folder);
  return within.has_parent_path() ? *within.begin() : "";
}

}  // namespace

Paths entries_of(const fs::path& folder) {
  static const std::set<std::string> litter{"Thumbs.db", "desktop.ini", "__MACOSX", "@eaDir"};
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
  std::error_code broken_link;
  std::erase_if(folders, [&](const fs::path& path) { return !is_directory(path, broken_link); });
  return folders;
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
  std::array<char, 8> start{};
  if (std::error_code ignored; fs::is_regular_file(file, ignored))
    std::ifstream(file, std::ios::binary).read(start.data(), start.size());
  const FileFormat format = format_of({start.data(), start.size()});
  return format == FileFormat::png || format == FileFormat::jpeg;
}

PictureFolder::PictureFolder(const fs::path& folder) : path(folder) { add_files(folder, 0, *this); }

bool PictureFolder::has_labels() const {
  return std::ranges::any_of(pictures,
                             [&](const fs::path& file) { return !class_of(file, path).empty(); });
}

Array PictureFolder::labels() const {
  Array labels{path, {pictures.size()}};
  for (const fs::path& file : pictures) {
    if (labels.texts.emplace_back(class_of(file, path)).empty()) {
      bad_input("{} has no class. Put each picture in a folder that is named after its class",
                file.string());
    }
  }
  std::map<Identity, std::string> classes;
  for (const std::string& name : std::set(labels.texts.begin(), labels.texts.end())) {
    if (const auto [first, is_new] = classes.emplace(Identity(as_utf8(name)), name); !is_new) {
      bad_input(
          "the folders {} and {} would be one class, since labels match in any case and numbers by "
          "their value. Join them, or rename one",
          (path / first->second).string(), (path / name).string());
    }
  }
  return labels;
}

}  // namespace lockstep::detail

// Many pictures as one array, and finding them in a user's folders.
#pragma once

#include <filesystem>
#include <vector>

#include "data/arrays/array.h"

namespace lockstep::detail {

using Paths = std::vector<std::filesystem::path>;

/// What a folder holds, in the order of the names' bytes. It leaves out hidden files, and others
/// that a system puts there by itself.
Paths entries_of(const std::filesystem::path& folder);
Paths folders_in(const std::filesystem::path& folder);

/// By its ending or its first bytes. It may be in a format that Lockstep does not read.
bool is_picture(const std::filesystem::path& file);

/// Whether a folder, or at least half of its folders, has pictures near the top. This is quick, so
/// a folder that was named by mistake is not searched to its depths.
bool seems_to_hold_pictures(const std::filesystem::path& folder);

/// The files in a folder and in all folders below it.
struct PictureFolder {
  explicit PictureFolder(const std::filesystem::path& folder);

  /// Each picture's class, which is the name of the folder in `path` that it lies under. Throws if
  /// one lies in `path` itself, or if two folders spell one label.
  Array labels() const;
  bool has_labels() const;

  std::filesystem::path path;
  Paths pictures;
  Paths others;
};

/// Returns [pictures, height, width, channels], with values from 0 to 255.
///
/// `wanted` is [height, width, channels], or just [height, width], and then there is one channel if
/// all pictures are grey. If it has no axes, the pictures must all have the same size.
Array read_pictures(const std::string& name, const Paths& files, const Shape& wanted);

}  // namespace lockstep::detail

// Many pictures as one array, and finding them in a user's folders.
#pragma once

#include "data/arrays/array.h"
#include "data/files/folders.h"

namespace lockstep::detail {

/// By its ending or its first bytes. It may be in a format that Lockstep does not read.
bool is_picture(const std::filesystem::path& file);

/// Whether a folder, or at least half of its folders, has pictures near the top. This is quick, so
/// a folder that was named by mistake is not searched to its depths.
bool seems_to_hold_pictures(const std::filesystem::path& folder);

/// Each picture's class, which is the name of the folder in `folder` that it lies under. Throws if
/// one lies in `folder` itself, or if two folders spell one label.
Array labels_of(const Paths& pictures, const std::filesystem::path& folder);

/// Returns [pictures, height, width, channels], with values from 0 to 255.
///
/// `wanted` is [height, width, channels], or just [height, width], and then there is one channel if
/// all pictures are grey. If it has no axes, the pictures must all have the same size.
Array read_pictures(const std::string& name, const Paths& files, const Shape& wanted);

}  // namespace lockstep::detail

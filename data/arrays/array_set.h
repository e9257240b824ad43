// The arrays of a data set, found by their names in a folder or an .npz file. Folders of pictures
// count as arrays too.
#pragma once

#include <map>

#include "base/text.h"
#include "data/arrays/array.h"
#include "data/arrays/pictures.h"

namespace lockstep::detail {

enum class Content : std::uint8_t { inputs, targets };

class ArraySet {
 public:
  /// `path` is a folder of .npy or IDX files or of pictures, an .npz file, or one array of inputs,
  /// or one picture. The warnings name what is left out of a folder of pictures.
  ArraySet(const std::filesystem::path& path, Warnings& warnings);

  bool has(Split split, Content content) const { return entries_.contains({split, content}); }

  /// The first of `splits` that has inputs. Throws if none has.
  Split first_of(const std::vector<Split>& splits) const;

  /// Throws if it is not there. Pictures get the shape `image`, as in `read_pictures`.
  Array read(Split split, Content content, const Shape& image = {}) const;

  /// The files of a split's inputs, if they are pictures.
  const Paths& pictures(Split split) const {
    return entries_.at({split, Content::inputs}).pictures;
  }

  /// Those whose names say neither inputs nor targets, for training or for testing.
  const std::vector<std::string>& other_arrays() const { return other_arrays_; }

  bool is_idx() const { return is_idx_; }

  /// Throws if the folder only wraps another one, as an unpacked archive often does.
  void check_is_not_wrapped() const;

 private:
  struct Entry {
    std::string name;
    std::string data_set;  ///< What comes before the split in its name.
    std::function<Array()> read;
    Paths pictures;  ///< Instead of `read`.
  };

  void add(const std::string& file, const Opener& open);
  void add_archive();
  void add_picture_folders();
  void add_pictures(Split split, const std::filesystem::path& folder);
  [[noreturn]] void refuse_absence(Split split, Content content) const;

  std::filesystem::path path_;
  Warnings& warnings_;
  std::map<std::pair<Split, Content>, Entry> entries_;
  std::vector<std::string> other_arrays_;
  bool is_idx_ = false;
};

/// Whether `path` is for an ArraySet, and not a table. Throws for formats that are known to be
/// neither.
bool holds_arrays(const std::filesystem::path& path);

}  // namespace lockstep::detail

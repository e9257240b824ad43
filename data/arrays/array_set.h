// The arrays of a data set, found by their names in a folder or an .npz file. Folders of pictures
// count as arrays too.
#pragma once

#include <filesystem>
#include <functional>
#include <map>

#include "base/text.h"
#include "data/arrays/array.h"
#include "data/arrays/pictures.h"

namespace lockstep::detail {

/// The arrays `x` and `y` name no split.
enum class Split : std::uint8_t { train, test, unnamed };
enum class Content : std::uint8_t { inputs, targets };

class ArraySet {
 public:
  /// `path` is a folder of .npy or IDX files or of pictures, an .npz file, or one array of inputs,
  /// or one picture.
  explicit ArraySet(const std::filesystem::path& path);

  bool has(Split split, Content content) const { return entries_.contains({split, content}); }

  /// The first of `splits` that has inputs. Throws if none has.
  Split first_of(const std::vector<Split>& splits) const;

  /// Throws if it is not there. Pictures get the shape `image`, as in `read_pictures`.
  Array read(Split split, Content content, const Shape& image = {}) const;

  /// The files of a split's inputs, if they are pictures.
  const Paths& pictures(Split split) const {
    return entries_.at({split, Content::inputs}).pictures;
  }

  /// Those whose names say neither inputs nor targets of a split.
  const std::vector<std::string>& other_arrays() const { return other_arrays_; }

  bool is_idx() const { return is_idx_; }

  /// Of files among the pictures that are left out.
  const Warnings& warnings() const { return warnings_; }

 private:
  struct Entry {
    std::string name;
    std::string data_set;  ///< What comes before the split in its name.
    std::function<Array()> read;
    Paths pictures;  ///< Instead of `read`.
  };

  void add(const std::string& file, std::function<Array()> read);
  void add_folder();
  void add_archive();
  void add_picture_folders();
  void add_pictures(Split split, const PictureFolder& folder);
  [[noreturn]] void refuse_absence(Split split, Content content) const;

  std::filesystem::path path_;
  std::map<std::pair<Split, Content>, Entry> entries_;
  std::vector<std::string> other_arrays_;
  Warnings warnings_;
  bool is_idx_ = false;
};

/// Whether `path` is for an ArraySet, and not a table. Throws for formats that are known to be
/// neither.
bool holds_arrays(const std::filesystem::path& path);

}  // namespace lockstep::detail

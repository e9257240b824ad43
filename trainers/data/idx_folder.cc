#include <algorithm>
#include <cctype>
#include <cmath>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <fmt/ranges.h>

#include <lockstep/tensor/ops.h>
#include <lockstep/trainers/dataset.h>

#include "comm/errors.h"
#include "trainers/data/idx_file.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using detail::bad_input;

constexpr std::int64_t most_classes = 65536;

std::vector<fs::path> files_in(const fs::path& folder) {
  std::error_code error;
  if (fs::is_regular_file(folder, error)) {
    bad_input("{} is a file; name the folder that holds the four IDX files", folder.string());
  }
  std::vector<fs::path> files;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    std::error_code broken_link;
    const bool hidden = entry->path().filename().string().starts_with('.');
    if (!hidden && !entry->is_directory(broken_link)) files.push_back(entry->path());
  }
  if (error) bad_input("cannot read the folder '{}': {}", folder.string(), error.message());
  std::ranges::sort(files);
  return files;
}

/// The parts of a name like "emnist-digits-test-labels-idx1-ubyte.gz" or "train-images.idx3-ubyte".
struct IdxName {
  std::string prefix;
  bool training;
  std::string content;
};

std::optional<IdxName> parse_name(const fs::path& file) {
  std::vector<std::string> words{""};
  for (const unsigned char c : file.filename().string()) {
    if (std::isalnum(c) != 0) {
      words.back() += static_cast<char>(std::tolower(c));
    } else {
      words.emplace_back();
    }
  }
  if (words.back() == "gz") words.pop_back();
  if (!words.empty() &&
      std::set<std::string>{"ubyte", "byte", "int", "float", "double"}.contains(words.back()))
    words.pop_back();
  if (words.size() < 3 || !words.back().starts_with("idx")) return std::nullopt;
  const auto split = words.end() - 3;
  if (*split != "train" && *split != "t10k" && *split != "test") return std::nullopt;
  return IdxName{fmt::format("{}", fmt::join(words.begin(), split, "-")), *split == "train",
                 split[1]};
}

/// A folder's IDX files, by whether they are for training and by what they hold.
class IdxFiles {
 public:
  explicit IdxFiles(const fs::path& folder) : folder_(folder) {
    std::map<std::string, fs::path> by_prefix;
    for (const fs::path& file : files_in(folder)) {
      const std::optional<IdxName> name = parse_name(file);
      if (!name) continue;
      by_prefix.emplace(name->prefix, file);
      // Of a file and its gzipped original, the first in order is the one that is quicker to read.
      const fs::path& first =
          files_.emplace(std::pair(name->training, name->content), file).first->second;
      if (by_prefix.size() > 1) refuse_both(by_prefix.begin()->second, by_prefix.rbegin()->second);
      if (first != file && first != file.parent_path() / file.stem()) refuse_both(first, file);
    }
  }

  fs::path find(bool training, const std::string& content) const {
    if (const auto found = files_.find({training, content}); found != files_.end())
      return found->second;
    bad_input("{} has no {} {}: expected a file like {}-{}-idx{}-ubyte, gzipped or not",
              folder_.string(), training ? "training" : "test", content,
              training ? "train" : "t10k", content, content == "images" ? 3 : 1);
  }

 private:
  [[noreturn]] void refuse_both(const fs::path& a, const fs::path& b) const {
    bad_input("{} has files of more than one data set, such as {} and {}; keep one in a folder",
              folder_.string(), a.filename().string(), b.filename().string());
  }

  fs::path folder_;
  std::map<std::pair<bool, std::string>, fs::path> files_;
};

Tensor read_labels(const fs::path& path) {
  const Tensor raw = detail::read_idx_file(path).items;
  if (raw.shape()[1] != 1) {
    bad_input("{} has {} values for each item, but a label is one", path.string(), raw.shape()[1]);
  }
  const Tensor labels = cast(raw.select(1, 0), DType::float64);
  for (std::int64_t i = 0; i < labels.elements(); ++i) {
    const double label = labels.at<double>({i});
    if (!(label >= 0 && label < most_classes) || label != std::floor(label)) {
      bad_input("{} gives item {} the label {}, but labels are whole numbers from 0 to {}",
                path.string(), i + 1, label, most_classes - 1);
    }
  }
  return cast(labels, DType::int64);
}

detail::IdxArray read_images(const fs::path& path) {
  detail::IdxArray images = detail::read_idx_file(path);
  if (images.item_shape.empty())
    bad_input("{} has one axis, as labels do, and so holds no images", path.string());
  Tensor& values = images.items;
  if (values.dtype() == DType::float64) values = cast(values, DType::float32);
  if (values.dtype() == DType::float32 &&
      !(std::isfinite(min(values)) && std::isfinite(max(values)))) {
    bad_input("{} holds values that are not finite", path.string());
  }
  return images;
}

struct Split {
  Split(const IdxFiles& files, bool training)
      : images_file(files.find(training, "images")), labels_file(files.find(training, "labels")) {}

  void read() {
    images = read_images(images_file);
    labels = read_labels(labels_file);
    if (images.items.shape()[0] != labels.shape()[0]) {
      bad_input("{} has {} images, but {} has {} labels", images_file.string(),
                images.items.shape()[0], labels_file.string(), labels.shape()[0]);
    }
  }

  std::string describe_image() const {
    return fmt::format("{} {} values", fmt::join(images.item_shape, " x "),
                       to_string(images.items.dtype()));
  }
  std::int64_t largest_label() const {
    return static_cast<std::int64_t>(max(cast(labels, DType::float32)));
  }

  TensorDataset into_dataset() {
    const float divisor = images.items.dtype() == DType::uint8 ? 255 : 1;
    return {std::move(images.items), std::move(labels), divisor};
  }

  fs::path images_file;
  fs::path labels_file;
  detail::IdxArray images;
  Tensor labels;
};

}  // namespace

LabelledData read_idx_folder(const fs::path& folder) {
  const IdxFiles files(folder);
  Split train(files, true);
  Split test(files, false);
  train.read();
  test.read();
  if (train.describe_image() != test.describe_image()) {
    bad_input("an image is {} in {}, but {} in {}", train.describe_image(),
              train.images_file.string(), test.describe_image(), test.images_file.string());
  }
  const std::int64_t largest = train.largest_label();
  if (largest == 0)
    bad_input("every label in {} is 0, so there is nothing to tell apart",
              train.labels_file.string());
  if (test.largest_label() > largest) {
    bad_input("{} has the label {}, but the training labels only go up to {}",
              test.labels_file.string(), test.largest_label(), largest);
  }
  return {train.into_dataset(), test.into_dataset(), largest + 1};
}

}  // namespace lockstep

#include <algorithm>
#include <cctype>
#include <cmath>
#include <map>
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

/// Names vary: "train-images-idx3-ubyte.gz", "train-images.idx3-ubyte",
/// "emnist-digits-test-labels-idx1-ubyte".
fs::path find_file(const fs::path& folder, const std::vector<fs::path>& files, bool training,
                   const std::string& content) {
  std::map<std::string, fs::path> found;
  for (const fs::path& file : files) {
    std::string name = file.filename().string();
    for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    if (name.ends_with(".gz")) name.resize(name.size() - 3);
    const auto has = [&](std::string_view word) { return name.find(word) != std::string::npos; };
    const bool is_idx = name.ends_with("ubyte") || name.ends_with(".idx") || name.ends_with("-int");
    // Of a file and its gzipped original, the first in order is the one that is quicker to read.
    if (is_idx && has(content) && (training ? has("train") : has("t10k") || has("test"))) {
      found.emplace(name, file);
    }
  }
  const std::string_view split = training ? "training" : "test";
  if (found.empty()) {
    bad_input("{} has no {} {}: expected a file like {}-{}-idx{}-ubyte, gzipped or not",
              folder.string(), split, content, training ? "train" : "t10k", content,
              content == "images" ? 3 : 1);
  }
  if (found.size() > 1) {
    bad_input(
        "{} has more than one file of {} {}, such as {} and {}; keep one data set in a folder",
        folder.string(), split, content, found.begin()->second.filename().string(),
        found.rbegin()->second.filename().string());
  }
  return found.begin()->second;
}

Tensor read_labels(const fs::path& path) {
  const Tensor raw = detail::read_idx_file(path);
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

Tensor read_images(const fs::path& path) {
  Tensor images = detail::read_idx_file(path);
  if (images.dtype() == DType::float64) images = cast(images, DType::float32);
  if (images.dtype() == DType::float32 &&
      !(std::isfinite(min(images)) && std::isfinite(max(images)))) {
    bad_input("{} holds values that are not finite", path.string());
  }
  return images;
}

struct SplitFiles {
  fs::path images;
  fs::path labels;
};

struct Split {
  explicit Split(const SplitFiles& files)
      : images(read_images(files.images)), labels(read_labels(files.labels)) {
    if (images.shape()[0] != labels.shape()[0]) {
      bad_input("{} has {} images, but {} has {} labels", files.images.string(), images.shape()[0],
                files.labels.string(), labels.shape()[0]);
    }
  }

  std::int64_t classes() const {
    return static_cast<std::int64_t>(max(cast(labels, DType::float32))) + 1;
  }

  TensorDataset into_dataset() {
    const float divisor = images.dtype() == DType::uint8 ? 255 : 1;
    return {std::move(images), std::move(labels), divisor};
  }

  Tensor images;
  Tensor labels;
};

}  // namespace

LabelledData read_idx_folder(const fs::path& folder) {
  const std::vector<fs::path> files = files_in(folder);
  const auto files_of = [&](bool training) {
    return SplitFiles{find_file(folder, files, training, "images"),
                      find_file(folder, files, training, "labels")};
  };
  const SplitFiles train_files = files_of(true);
  const SplitFiles test_files = files_of(false);
  Split train(train_files);
  Split test(test_files);
  if (train.images.shape()[1] != test.images.shape()[1] ||
      train.images.dtype() != test.images.dtype()) {
    bad_input("an image is {} {} values in {}, but {} {} values in {}", train.images.shape()[1],
              to_string(train.images.dtype()), train_files.images.string(), test.images.shape()[1],
              to_string(test.images.dtype()), test_files.images.string());
  }
  const std::int64_t classes = std::max(train.classes(), test.classes());
  if (classes < 2)
    bad_input("every label in {} is 0, so there is nothing to tell apart",
              train_files.labels.string());
  return {train.into_dataset(), test.into_dataset(), classes};
}

}  // namespace lockstep

#include "data/arrays/array_set.h"

#include <algorithm>
#include <cctype>
#include <set>

#include <fmt/ranges.h>

#include "base/encoding.h"
#include "base/errors.h"
#include "base/text.h"
#include "data/files/source.h"

namespace lockstep::detail {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;
using Words = std::set<std::string>;

const Words training_words{"train", "training"};
const Words test_words{"test", "testing", "t10k"};
const Words validation_words{"val", "valid", "validation"};

struct Name {
  bool is_idx = false;
  std::string data_set;
  Split split = Split::unnamed;
  std::optional<Content> content;
};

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

/// Of "emnist-digits-test-labels-idx1-ubyte.gz", "X_train.npy" or "trainY.npy". Nothing if the name
/// is not an array's.
std::optional<Name> parse_name(const std::string& file) {
  std::vector<std::string> words = words_in(file);
  const auto take = [&](const Words& wanted) {
    const bool found = !words.empty() && wanted.contains(words.back());
    if (found) words.pop_back();
    return found;
  };
  Name name;
  take({"gz"});
  if (!take({"npy"})) {
    take({"ubyte", "byte", "short", "int", "float", "double"});
    if (words.empty() || !words.back().starts_with("idx")) return std::nullopt;
    words.pop_back();
    name.is_idx = true;
  }
  const auto take_content = [&] {
    if (take({"x", "images", "imgs", "inputs", "features", "data"})) name.content = Content::inputs;
    if (!name.content && take({"y", "labels", "label", "targets", "target"}))
      name.content = Content::targets;
  };
  if (words.size() == 2 && words[0] == "arr" && (words[1] == "0" || words[1] == "1"))
    words = {words[1] == "0" ? "x" : "y"};
  for (const std::string split : {"train", "test"}) {
    for (const std::string letter : {"x", "y"}) {
      if (take({split + letter, letter + split})) words.insert(words.end(), {split, letter});
    }
  }
  take_content();
  if (take(training_words)) {
    name.split = Split::train;
  } else if (take(test_words)) {
    name.split = Split::test;
  } else if (take(validation_words)) {
    return Name{};
  }
  if (!name.content) take_content();
  name.data_set = fmt::format("{}", fmt::join(words, "-"));
  return name;
}

std::string head_of(const fs::path& path) {
  return InputFile(path, {FileFormat::zip, FileFormat::png, FileFormat::jpeg}).read_string(8);
}

/// Such as ". data/batch is a pickle", of the first file in a folder that is in a foreign format.
std::string describe_foreign_file(const fs::path& folder) try {
  const Paths entries = entries_of(folder);
  for (const fs::path& entry : entries) {
    std::error_code ignored;
    if (is_regular_file(entry, ignored)) head_of(entry);
  }
  // An archive is often unpacked into a folder of its own.
  const Paths folders = folders_in(folder);
  return folders.size() == 1 && !is_symlink(folders[0]) ? describe_foreign_file(folders[0]) : "";
} catch (const Error& error) {
  return fmt::format(". {}", error.what());
}

/// Those with names such as "Training", "seg_train", "train_set" or "train2017".
Paths named_for_split(Paths folders, const Words& split) {
  std::erase_if(folders, [&](const fs::path& folder) {
    const std::string name = folder.filename();
    std::vector<std::string> words =
        words_in(name.substr(0, name.find_last_not_of("0123456789_-") + 1));
    if (words.size() > 1 && Words{"set", "data", "images"}.contains(words.back())) words.pop_back();
    return !split.contains(words.back());
  });
  return folders;
}

bool looks_like_idx(std::string_view head) {
  return head.size() >= 4 && head.starts_with("\0\0"sv) && head[2] >= 0x08 && head[2] <= 0x0E;
}

}  // namespace

bool holds_arrays(const fs::path& path) {
  if (std::error_code ignored; fs::is_directory(path, ignored)) return true;
  const std::string head = head_of(path);
  return format_of(head) == FileFormat::zip || head.starts_with("\x93NUMPY") ||
         looks_like_idx(head) || is_picture(path);
}

ArraySet::ArraySet(const fs::path& path) : path_(path) {
  if (std::error_code ignored; fs::is_directory(path, ignored)) {
    add_folder();
    if (entries_.empty() && other_arrays_.empty()) add_picture_folders();
  } else if (is_picture(path)) {
    entries_[{Split::unnamed, Content::inputs}] = {.name = path, .pictures = {path}};
  } else if (const std::string head = head_of(path); head.starts_with("PK")) {
    add_archive();
  } else {
    entries_[{Split::unnamed, Content::inputs}].read = [path, idx = looks_like_idx(head)] {
      InputFile file(path);
      return idx ? read_idx(file) : read_npy(file);
    };
  }
}

void ArraySet::add(const std::string& file, std::function<Array()> read) {
  const std::optional<Name> name = parse_name(file);
  if (!name) return;
  if (!name->content) {
    other_arrays_.push_back(as_utf8(file));
    return;
  }
  const auto refuse_both = [&](const Entry& other) {
    bad_input("{} has files of more than one data set, such as {} and {}; keep one in it",
              path_.string(), other.name, file);
  };
  for (const auto& [place, other] : entries_) {
    if (other.data_set != name->data_set) refuse_both(other);
  }
  // Of a file and its gzipped original, the first in order is the one that is quicker to read.
  const Entry& first =
      entries_
          .try_emplace({name->split, *name->content}, Entry{file, name->data_set, std::move(read)})
          .first->second;
  if (first.name != file && first.name + ".gz" != file) refuse_both(first);
  is_idx_ = name->is_idx;
}

void ArraySet::add_folder() {
  for (const fs::path& path : entries_of(path_)) {
    if (std::error_code broken_link; is_directory(path, broken_link)) continue;
    add(path.filename(), [path] {
      InputFile file(path);
      return parse_name(path.filename()).value_or(Name{}).is_idx ? read_idx(file) : read_npy(file);
    });
  }
}

void ArraySet::add_picture_folders() {
  const Paths folders = folders_in(path_);
  const Paths training = named_for_split(folders, training_words);
  Paths tests = named_for_split(folders, test_words);
  // For arrays, "dev" and "eval" are no splits, since x_dev may be the only inputs that there are.
  for (const Words& words : {validation_words, Words{"dev", "eval"}})
    std::ranges::copy(named_for_split(folders, words), std::back_inserter(tests));
  // Beside "bus" and "car", a folder "train" is a class.
  const bool are_splits =
      2 * (training.size() + tests.size()) > folders.size() ||
      (!training.empty() && !tests.empty() && folders_in(training[0]).size() > 1);
  if (!are_splits) {
    if (seems_to_hold_pictures(path_)) add_pictures(Split::unnamed, PictureFolder(path_));
    return;
  }
  if (training.size() != 1) {
    bad_input(
        "{} has folders that are named like splits, such as {}, but not just one for training; "
        "give the folder that you mean",
        path_.string(), (training.empty() ? tests : training).front().string());
  }
  add_pictures(Split::train, PictureFolder(training.front()));
  // The test pictures of a competition have no classes, but those for validation do.
  const auto labelled = std::ranges::find_if(
      tests, [](const fs::path& folder) { return folders_in(folder).size() > 1; });
  const fs::path test = labelled != tests.end() ? *labelled : tests.empty() ? "" : tests.front();
  if (!test.empty()) add_pictures(Split::test, PictureFolder(test));
  for (const fs::path& folder : folders) {
    if (folder != training.front() && folder != test)
      warnings_.push_back(fmt::format("the folder {} is not used", folder.string()));
  }
}

void ArraySet::add_pictures(Split split, const PictureFolder& folder) {
  if (folder.pictures.empty()) return;
  entries_[{split, Content::inputs}] = {.name = folder.path, .pictures = folder.pictures};
  if (folder.has_labels())
    entries_[{split, Content::targets}].read = [=] { return folder.labels(); };
  if (!folder.others.empty()) {
    warnings_.push_back(fmt::format("files that are not pictures are left out: {}",
                                    list_some({folder.others.begin(), folder.others.end()}, 3)));
  }
}

void ArraySet::add_archive() {
  const auto archive = std::make_shared<ZipArchive>(path_);
  for (const std::string& member : archive->members()) {
    if (member == "[Content_Types].xml" || member == "content.xml")
      bad_input("{} is a workbook; save the sheet as CSV", path_.string());
    const std::string file = fs::path(member).filename();
    if (file == "data.pkl") {
      bad_input(
          "{} is a pickle from torch.save, which Lockstep does not read; save its tensors with "
          "numpy.savez",
          path_.string());
    }
    if (!file.starts_with('.') && file.ends_with(".npy"))
      add(file, [=] { return read_npy(*archive->open(member)); });
  }
  if (entries_.empty() && other_arrays_.empty())
    bad_input("{} is a zip file with no NumPy array in it; unpack it", path_.string());
}

Split ArraySet::first_of(const std::vector<Split>& splits) const {
  for (const Split split : splits) {
    if (has(split, Content::inputs)) return split;
  }
  refuse_absence(splits.front(), Content::inputs);
}

Array ArraySet::read(Split split, Content content, const Shape& image) const {
  if (!has(split, content)) refuse_absence(split, content);
  const Entry& entry = entries_.at({split, content});
  return entry.read ? entry.read() : read_pictures(entry.name, entry.pictures, image);
}

void ArraySet::refuse_absence(Split split, Content content) const {
  const bool inputs = content == Content::inputs;
  if (!inputs && !pictures(split).empty()) {
    bad_input("the pictures of {} have no classes. Give a folder that has a folder for each class",
              entries_.at({split, Content::inputs}).name);
  }
  if (entries_.size() == 1 && entries_.begin()->second.name.empty()) {
    bad_input(
        "{} is a single array; name the folder or the .npz file that holds the inputs and the "
        "labels",
        path_.string());
  }
  const bool test = split == Split::test;
  std::string more;
  if (!other_arrays_.empty()) {
    more = fmt::format(". It has {}", quote(fmt::format("{}", fmt::join(other_arrays_, ", "))));
  } else if (std::error_code ignored; entries_.empty() && is_directory(path_, ignored)) {
    more = ", or a folder of pictures for each class" + describe_foreign_file(path_);
  }
  bad_input("{} has no {} {}: expected an array like {}_{}, or a file like {}-{}-ubyte{}",
            path_.string(), test ? "test" : "training", inputs ? "inputs" : "labels",
            inputs ? "x" : "y", test ? "test" : "train", test ? "t10k" : "train",
            inputs ? "images-idx3" : "labels-idx1", more);
}

}  // namespace lockstep::detail

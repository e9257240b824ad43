#include <algorithm>
#include <set>

#include <fmt/ranges.h>

#include "data/arrays/array.h"
#include "data/tables/table.h"

namespace lockstep::detail {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;
using Words = std::set<std::string>;

struct Name {
  bool is_idx = false;
  std::string data_set;
  Split split = Split::unnamed;
  std::optional<Content> content;
};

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
  for (const std::string part : {"train", "test"}) {
    for (const std::string letter : {"x", "y"}) {
      if (take({part + letter, letter + part})) words.insert(words.end(), {part, letter});
    }
  }
  take_content();
  // Here "dev" and "eval" are no splits, since dev_x may be the only inputs that there are.
  const Split split = words.empty() ? Split::unnamed : split_called(words.back());
  if (split == Split::validation) return Name{};
  if (split == Split::train || split == Split::test) {
    name.split = split;
    words.pop_back();
  }
  if (!name.content) take_content();
  name.data_set = fmt::to_string(fmt::join(words, "-"));
  return name;
}

std::string head_of(const fs::path& path) {
  return InputFile(path, {FileFormat::zip, FileFormat::png, FileFormat::jpeg}).read_string(8);
}

/// Such as ". data/batch is a pickle", of the first file in a folder that is in a foreign format.
std::string describe_foreign_file(const fs::path& folder) try {
  for (const fs::path& entry : entries_of(folder)) {
    if (is_plain_file(entry)) head_of(entry);
  }
  // An archive is often unpacked into a folder of its own.
  const Paths folders = folders_in(folder);
  return folders.size() == 1 && !is_symlink(folders[0]) ? describe_foreign_file(folders[0]) : "";
} catch (const Error& error) {
  return fmt::format(". {}", error.what());
}

/// Of a folder with a name such as "Training", "seg_train", "train_set" or "train2017".
Split split_of_folder(const fs::path& folder) {
  const std::string name = folder.filename();
  std::vector<std::string> words =
      words_in(name.substr(0, name.find_last_not_of("0123456789_-") + 1));
  if (words.size() > 1 && Words{"set", "data", "images"}.contains(words.back())) words.pop_back();
  return split_called(words.back());
}

/// Each picture's class, which is the name of the folder in `folder` that it lies under. Throws if
/// one lies in `folder` itself, or if two folders spell one label.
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

Opener opener_of(const fs::path& file) {
  return [file] { return std::make_unique<InputFile>(file); };
}

std::function<Array()> reader_of(const Opener& open, bool is_idx) {
  return [=] {
    const std::unique_ptr<Source> source = open();
    return read_elements(*source, is_idx ? read_idx_header(*source) : read_npy_header(*source));
  };
}

bool looks_like_idx(std::string_view head) {
  return head.size() >= 4 && head.starts_with("\0\0"sv) && head[2] >= 0x08 && head[2] <= 0x0E;
}

}  // namespace

bool holds_arrays(const fs::path& path) {
  if (is_folder(path)) return true;
  const std::string head = head_of(path);
  return format_of(head) == FileFormat::zip || head.starts_with("\x93NUMPY") ||
         looks_like_idx(head) || is_picture(path);
}

ArraySet::ArraySet(const fs::path& path, Warnings& warnings) : path_(path), warnings_(warnings) {
  if (is_folder(path)) {
    for (const fs::path& entry : entries_of(path)) {
      if (!is_folder(entry)) add(entry.filename(), opener_of(entry));
    }
    if (entries_.empty() && other_arrays_.empty()) add_picture_folders();
  } else if (is_picture(path)) {
    entries_[{Split::unnamed, Content::inputs}] = {.name = path, .pictures = {path}};
  } else if (const std::string head = head_of(path); head.starts_with("PK")) {
    add_archive();
  } else {
    entries_[{Split::unnamed, Content::inputs}].read =
        reader_of(opener_of(path), looks_like_idx(head));
  }
}

void ArraySet::add(const std::string& file, const Opener& open) {
  const std::optional<Name> name = parse_name(file);
  if (!name) return;
  if (!name->content) return other_arrays_.push_back(as_utf8(file));
  const auto refuse_both = [&](const Entry& other) {
    bad_input("{} has files of more than one data set, such as {} and {}; keep one in it",
              path_.string(), other.name, file);
  };
  for (const auto& [place, other] : entries_) {
    if (other.data_set != name->data_set) refuse_both(other);
  }
  // Of a file and its gzipped original, the first in order is the one that is quicker to read.
  Entry entry{file, name->data_set};
  entry.read = reader_of(open, name->is_idx);
  const Entry& first = entries_.try_emplace({name->split, *name->content}, entry).first->second;
  if (first.name != file && first.name + ".gz" != file) refuse_both(first);
  is_idx_ = name->is_idx;
}

void ArraySet::add_picture_folders() {
  const Paths folders = folders_in(path_);
  std::map<Split, Paths> named;
  for (const fs::path& folder : folders) named[split_of_folder(folder)].push_back(folder);
  const Paths& training = named[Split::train];
  Paths tests;
  for (const Split split : {Split::test, Split::validation, Split::development})
    std::ranges::copy(named[split], std::back_inserter(tests));
  // Beside "bus" and "car", a folder "train" is a class.
  const bool are_splits =
      2 * (training.size() + tests.size()) > folders.size() ||
      (!training.empty() && !tests.empty() && folders_in(training[0]).size() > 1);
  if (!are_splits) {
    if (seems_to_hold_pictures(path_)) add_pictures(Split::unnamed, path_);
    return;
  }
  if (training.size() != 1) {
    bad_input(
        "{} has folders that are named like splits, such as {}, but not just one for training; "
        "give the folder that you mean",
        path_.string(), (training.empty() ? tests : training).front().string());
  }
  add_pictures(Split::train, training.front());
  // The test pictures of a competition have no classes, but those for validation do.
  const auto labelled = std::ranges::find_if(
      tests, [](const fs::path& folder) { return folders_in(folder).size() > 1; });
  const fs::path test = labelled != tests.end() ? *labelled : tests.empty() ? "" : tests.front();
  if (!test.empty()) add_pictures(Split::test, test);
  for (const fs::path& folder : folders) {
    if (folder != training.front() && folder != test)
      warnings_.push_back(fmt::format("the folder {} is not used", folder.string()));
  }
}

void ArraySet::add_pictures(Split split, const fs::path& folder) {
  Paths pictures;
  Paths others;
  for (const fs::path& file : files_under(folder))
    (is_picture(file) ? pictures : others).push_back(file);
  if (pictures.empty()) return;
  entries_[{split, Content::inputs}] = {.name = folder, .pictures = pictures};
  const auto is_in_class = [&](const fs::path& file) { return file != folder / file.filename(); };
  if (std::ranges::any_of(pictures, is_in_class))
    entries_[{split, Content::targets}].read = [=] { return labels_of(pictures, folder); };
  if (!others.empty()) {
    warnings_.push_back(fmt::format("files that are not pictures are left out: {}",
                                    list_some({others.begin(), others.end()}, 3)));
  }
}

void ArraySet::check_is_not_wrapped() const {
  const bool has_arrays =
      has(Split::unnamed, Content::inputs) ? pictures(Split::unnamed).empty() : !entries_.empty();
  const Paths folders = is_folder(path_) && !has_arrays ? folders_in(path_) : Paths();
  if (folders.size() != 1 || folders_in(folders[0]).size() < 2) return;
  bad_input("{} has only one folder in it; give that folder instead: {}", path_.string(),
            folders[0].string());
}

void ArraySet::add_archive() {
  for (const auto& [member, open] : members_of_zip(path_)) {
    if (member == "[Content_Types].xml" || member == "content.xml")
      bad_input("{} is a workbook; save the sheet as CSV", path_.string());
    const std::string file = fs::path(member).filename();
    if (file == "data.pkl") {
      bad_input(
          "{} is a pickle from torch.save, which Lockstep does not read; save its tensors with "
          "numpy.savez",
          path_.string());
    }
    if (!file.starts_with('.') && file.ends_with(".npy")) add(file, open);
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
    more = ". It has " + quote(fmt::to_string(fmt::join(other_arrays_, ", ")));
  } else if (entries_.empty() && is_folder(path_)) {
    more = ", or a folder of pictures for each class" + describe_foreign_file(path_);
  }
  bad_input("{} has no {} {}: expected an array like {}_{}, or a file like {}-{}-ubyte{}",
            path_.string(), test ? "test" : "training", inputs ? "inputs" : "labels",
            inputs ? "x" : "y", test ? "test" : "train", test ? "t10k" : "train",
            inputs ? "images-idx3" : "labels-idx1", more);
}

}  // namespace lockstep::detail

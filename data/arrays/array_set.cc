#include "data/arrays/array_set.h"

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
  if (take({"train", "training"})) {
    name.split = Split::train;
  } else if (take({"test", "testing", "t10k"})) {
    name.split = Split::test;
  } else if (take({"val", "valid", "validation"})) {
    return Name{};
  }
  if (!name.content) take_content();
  name.data_set = fmt::format("{}", fmt::join(words, "-"));
  return name;
}

std::string head_of(const fs::path& path) { return InputFile(path).read_string(8); }

bool looks_like_idx(std::string_view head) {
  return head.size() >= 4 && head.starts_with("\0\0"sv) && head[2] >= 0x08 && head[2] <= 0x0E;
}

}  // namespace

bool holds_arrays(const fs::path& path) {
  if (std::error_code ignored; fs::is_directory(path, ignored)) return true;
  const std::string head = head_of(path);
  const std::initializer_list<std::pair<std::string_view, std::string_view>> foreign{
      {"\xD0\xCF\x11\xE0", "an Excel workbook; save the sheet as CSV"},
      {"PAR1\x15", "a Parquet file; save it as CSV or .npz"},
      {"\x89HDF", "an HDF5 file; save its arrays as .npz"},
      {"\x1F\x8B", "gzipped twice; unpack it once"}};
  for (const auto& [magic, what] : foreign) {
    if (head.starts_with(magic)) bad_input("{} is {}", path.string(), what);
  }
  return head.starts_with("PK\x03\x04") || head.starts_with("PK\x05\x06") ||
         head.starts_with("\x93NUMPY") || looks_like_idx(head);
}

ArraySet::ArraySet(const fs::path& path) : path_(path) {
  if (std::error_code ignored; fs::is_directory(path, ignored)) {
    add_folder();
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
  std::error_code error;
  std::set<fs::path> files;
  for (fs::directory_iterator entry(path_, error), end; !error && entry != end;
       entry.increment(error)) {
    std::error_code broken_link;
    if (!entry->path().filename().string().starts_with('.') && !entry->is_directory(broken_link))
      files.insert(entry->path());
  }
  if (error) bad_input("cannot read the folder '{}': {}", path_.string(), error.message());
  for (const fs::path& path : files) {
    add(path.filename(), [path] {
      InputFile file(path);
      return parse_name(path.filename()).value_or(Name{}).is_idx ? read_idx(file) : read_npy(file);
    });
  }
}

void ArraySet::add_archive() {
  const auto archive = std::make_shared<ZipArchive>(path_);
  for (const std::string& member : archive->members()) {
    if (member == "[Content_Types].xml" || member == "content.xml")
      bad_input("{} is a workbook; save the sheet as CSV", path_.string());
    const std::string file = fs::path(member).filename();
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

Array ArraySet::read(Split split, Content content) const {
  if (!has(split, content)) refuse_absence(split, content);
  return entries_.at({split, content}).read();
}

void ArraySet::refuse_absence(Split split, Content content) const {
  const bool inputs = content == Content::inputs;
  if (entries_.size() == 1 && entries_.begin()->second.name.empty()) {
    bad_input(
        "{} is a single array; name the folder or the .npz file that holds the inputs and the "
        "labels",
        path_.string());
  }
  const bool test = split == Split::test;
  bad_input(
      "{} has no {} {}: expected an array like {}_{}, or a file like {}-{}-ubyte{}", path_.string(),
      test ? "test" : "training", inputs ? "inputs" : "labels", inputs ? "x" : "y",
      test ? "test" : "train", test ? "t10k" : "train", inputs ? "images-idx3" : "labels-idx1",
      other_arrays_.empty()
          ? ""
          : fmt::format(". It has {}", quote(fmt::format("{}", fmt::join(other_arrays_, ", ")))));
}

}  // namespace lockstep::detail

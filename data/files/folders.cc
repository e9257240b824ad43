#include "data/files/folders.h"

#include <algorithm>
#include <cctype>
#include <functional>
#include <set>

#include "base/errors.h"

namespace lockstep::detail {

bool is_folder(const std::filesystem::path& path) {
  std::error_code broken_link;
  return is_directory(path, broken_link);
}

Paths entries_of(const std::filesystem::path& folder) {
  static const std::set<std::string> litter{"Thumbs.db", "desktop.ini", "__MACOSX", "@eaDir"};
  std::error_code error;
  Paths entries;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (!name.starts_with('.') && !litter.contains(name)) entries.push_back(entry->path());
  }
  if (error) bad_input("cannot read the folder '{}': {}", folder.string(), error.message());
  std::ranges::sort(entries);
  return entries;
}

Paths folders_in(const std::filesystem::path& folder) {
  Paths folders = entries_of(folder);
  std::erase_if(folders, std::not_fn(is_folder));
  return folders;
}

Paths files_under(const std::filesystem::path& folder, int depth) {
  if (depth > 32)
    bad_input("{} is over 32 folders deep; a link may lead in a circle", folder.string());
  Paths files;
  for (const std::filesystem::path& entry : entries_of(folder))
    std::ranges::move(is_folder(entry) ? files_under(entry, depth + 1) : Paths{entry},
                      std::back_inserter(files));
  return files;
}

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

Split split_called(const std::string& word) {
  if (word == "train" || word == "training") return Split::train;
  if (word == "val" || word == "valid" || word == "validation") return Split::validation;
  if (word == "dev" || word == "eval") return Split::development;
  return word == "test" || word == "testing" || word == "t10k" ? Split::test : Split::unnamed;
}

}  // namespace lockstep::detail

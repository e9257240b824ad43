#include "data/text/documents.h"

#include <algorithm>
#include <sstream>

#include <lockstep/data/detail/text_file.h>

#include "base/encoding.h"
#include "base/errors.h"
#include "base/json.h"
#include "data/files/source.h"
#include "data/text/tokens.h"

namespace lockstep::detail {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using Paths = std::vector<std::string>;

std::string about_meta_pkl(const fs::path& file) {
  return fmt::format(
      "{} is nanoGPT's list of characters in a Python pickle, which Lockstep does not read, since "
      "a pickle can run code. If you trust it, run this in its folder, and learn from text.txt: "
      R"py(python3 -c "import array, pickle; c = pickle.load(open('meta.pkl', 'rb'))['itos']; )py"
      R"py(open('text.txt', 'wb').writelines(c[t].encode() for n in ('train.bin', 'val.bin') )py"
      R"py(for t in array.array('H', open(n, 'rb').read()))")py",
      file.string());
}

/// In the order of their names, and without those that a file manager hides.
Paths files_under(const std::string& folder) try {
  Paths paths;
  for (fs::recursive_directory_iterator entry(folder,
                                              fs::directory_options::follow_directory_symlink);
       entry != fs::end(entry); ++entry) {
    const std::string name = entry->path().filename();
    if (name.starts_with('.') || name == "Thumbs.db" || name == "desktop.ini") {
      entry.disable_recursion_pending();
    } else if (!entry->is_directory()) {
      paths.push_back(entry->path());
    }
  }
  std::ranges::sort(paths);
  return paths;
} catch (const fs::filesystem_error& error) {
  bad_input("{} cannot be read: {}", folder, error.code().message());
}

/// Those that have one of the `words` in their path below the `folder`, as "web_val_01.bin" has
/// "val".
Paths named(Paths paths, const std::string& folder, std::initializer_list<const char*> words) {
  std::erase_if(paths, [&](const std::string& path) {
    std::string name = " " + fold_case(path.substr(folder.size())) + " ";
    std::ranges::replace_if(name, [](char c) { return c < 'a' || c > 'z'; }, ' ');
    return std::ranges::none_of(words, [&](const char* word) {
      return name.find(fmt::format(" {} ", word)) < name.size();
    });
  });
  return paths;
}

bool holds_records(const std::string& path) {
  fs::path name = fold_case(path);
  if (name.extension() == ".gz") name = name.stem();
  return name.extension() == ".jsonl" || name.extension() == ".ndjson" ||
         name.extension() == ".json";
}

Document document_of(json& record, const std::string& field, std::string name) {
  if (!record.is_object() && !record.is_string()) bad_input("{} is not a JSON object", name);
  if (record.is_object() && !record.contains(field)) {
    std::vector<std::string> fields;
    for (const auto& item : record.items()) fields.push_back(item.key());
    bad_input("{} has no field {}. Name the one with the text by --text-field; it has {}", name,
              quote(field), fields.empty() ? "none" : list_some(fields));
  }
  json& text = record.is_object() ? record[field] : record;
  if (!text.is_string())
    bad_input("{} has a JSON {} in its field {}, and not text", name, text.type_name(),
              quote(field));
  return {std::move(name), with_plain_line_ends(std::move(text.get_ref<std::string&>()))};
}

/// The file is one list of records, or has one record after another.
void add_records(const std::string& path, std::string text, const std::string& field,
                 std::vector<Document>& documents) {
  std::int64_t count = 0;
  const auto next_name = [&] { return fmt::format("{}, record {}", path, count + 1); };
  const auto add = [&](json& record) {
    documents.push_back(document_of(record, field, next_name()));
    ++count;
  };
  try {
    if (trim(text).starts_with('[')) {
      // Each record is dropped once it is read, since a parsed file is many times as large.
      std::ignore = json::parse(text, [&](int depth, json::parse_event_t event, json& part) {
        using enum json::parse_event_t;
        const bool is_record = depth == 1 && event != object_start && event != array_start;
        if (is_record) add(part);
        return !is_record;
      });
    } else {
      std::istringstream records(std::move(text));
      for (json record; !(records >> std::ws).eof(); add(record)) records >> record;
    }
  } catch (const json::exception& error) {
    bad_input(
        "{} is not valid JSON: {}. If the file is plain text, give it a name that ends in .txt",
        next_name(), describe_json_error(error.what()));
  }
}

}  // namespace

Offer files_at(const std::string& path, Warnings& warnings) {
  std::error_code ignored;
  if (fs::path(path).filename() == "meta.pkl") bad_input("{}", about_meta_pkl(path));
  if (!fs::is_directory(path, ignored)) return {{path, {path}}};
  const auto list_of = [&](const Paths& paths) {
    return FileList{paths.size() == 1 ? paths.front() : path, paths};
  };
  Paths all = files_under(path);
  if (all.empty()) bad_input("{} is a folder with no files", path);
  // Files of tokens often lie beside the text and the script that they were made from.
  const bool has_tokens = std::ranges::any_of(all, holds_tokens);
  if (has_tokens) std::erase_if(all, std::not_fn(holds_tokens));
  const fs::path folder = path;
  if (has_tokens && exists(folder / "meta.pkl", ignored))
    warnings.push_back("the tokens stay numbers. " + about_meta_pkl(folder / "meta.pkl"));

  if (exists(folder / "train.bin", ignored)) {  // nanoGPT's folder.
    Offer offer{list_of({folder / "train.bin"})};
    if (exists(folder / "val.bin", ignored)) offer.test = list_of({folder / "val.bin"});
    return offer;
  }
  const Paths train = named(all, path, {"train", "training"});
  Paths test = named(all, path, {"val", "valid", "validation"});
  if (test.empty()) test = named(all, path, {"test"});
  std::erase_if(test,
                [&](const std::string& one) { return std::ranges::binary_search(train, one); });
  // Among texts, either word alone may just be part of a title.
  if (train.empty() || (test.empty() && !has_tokens)) return {list_of(all)};
  return {list_of(train), test.empty() ? std::nullopt : std::optional(list_of(test))};
}

std::vector<Document> read_documents(const FileList& files, const std::optional<std::string>& field,
                                     Warnings& warnings) {
  std::vector<Document> documents;
  std::uint64_t bytes = 0;
  bool has_warned = false;
  for (const std::string& path : files.paths) {
    TextFile file = read_text_file(path, bytes);
    bytes += file.text.size();
    if (!file.warnings.empty() && !std::exchange(has_warned, true))
      warnings.push_back(file.warnings.front());
    if (field || holds_records(path)) {
      add_records(path, std::move(file.text), field.value_or("text"), documents);
    } else {
      documents.push_back({path, std::move(file.text)});
    }
  }
  std::erase_if(documents, [](const Document& document) { return document.text.empty(); });
  return documents;
}

}  // namespace lockstep::detail

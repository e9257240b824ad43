#include <algorithm>
#include <map>
#include <set>
#include <sstream>

#include <lockstep/data/detail/text_file.h>

#include "base/encoding.h"
#include "base/json.h"
#include "data/text/corpus.h"

namespace lockstep::detail {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using Files = std::vector<std::string>;

constexpr std::string_view use_tokens = "Save its tokens as a .bin file, which stays on the disk";

std::string about_meta_pkl(const fs::path& file) {
  return fmt::format(
      "{} is nanoGPT's list of characters in a Python pickle, which Lockstep does not read, since "
      "a pickle can run code. If you trust it, run this in its folder, and learn from text.txt: "
      R"py(python3 -c "import array, pickle; c = pickle.load(open('meta.pkl', 'rb'))['itos']; )py"
      R"py(open('text.txt', 'wb').writelines(c[t].encode() for n in ('train.bin', 'val.bin') )py"
      R"py(for t in array.array('H', open(n, 'rb').read()))")py",
      file.string());
}

/// Groups files by the words in their path below the `folder`, as "web_val01.bin" has "val".
std::map<Split, Files> by_split(const Files& paths, const std::string& folder) {
  std::map<Split, Files> groups;
  for (const std::string& path : paths) {
    std::string name = fold_case(path.substr(folder.size()));
    std::ranges::replace_if(name, [](char c) { return c >= '0' && c <= '9'; }, ' ');
    groups[split_called(std::ranges::min(words_in(name), {}, split_called))].push_back(path);
  }
  return groups;
}

/// In the order in which one is made from another.
enum class Form : std::uint8_t { text, records, tokens };

Form form_of(const std::string& path) {
  static const std::set<std::string> of_records{".jl", ".json", ".jsonl", ".jsonlines", ".ndjson"};
  if (holds_tokens(path)) return Form::tokens;
  return of_records.contains(ending_of(path)) ? Form::records : Form::text;
}

/// Leaves out what describes a data set, and the scripts that made it. If most files are scripts,
/// they are the text.
Files without_notes(const Files& paths) {
  const auto is_note = [](const fs::path& path) {
    static const std::set<std::string> names{"dataset_info", "licence", "license", "readme",
                                             "tokenizer"};
    return path.filename() == "meta.pkl" || names.contains(fold_case(path.stem().string()));
  };
  const auto is_script = [](const std::string& path) {
    return path.ends_with(".py") || path.ends_with(".sh") || path.ends_with(".ipynb");
  };
  Files rest = paths;
  std::erase_if(rest, is_note);
  if (2 * std::ranges::count_if(rest, is_script) <= std::ssize(rest))
    std::erase_if(rest, is_script);
  return rest.empty() ? paths : rest;
}

[[noreturn]] void refuse_mixture(const std::string& folder, std::string_view what,
                                 const std::string& one, const std::string& other) {
  bad_input(
      "{} has {}, such as {} and {}. Give the file that you mean, or a folder with only such "
      "files. Those for testing can go to TextRequest::test_path",
      folder, what, one, other);
}

/// Tokens or records often lie beside what they were made from. They may as well be a list of
/// lengths or titles, so only the word "train" in a name tells that they are the data.
Files of_one_form(Files paths, const std::string& folder) {
  const auto [raw, made] = std::ranges::minmax(paths, {}, form_of);
  const Form form = form_of(made);
  if (form_of(raw) == form) return paths;
  std::erase_if(paths, [&](const std::string& path) { return form_of(path) != form; });
  if (!by_split(paths, folder).contains(Split::train))
    refuse_mixture(folder, "more than one of text, records and tokens", raw, made);
  return paths;
}

/// The files for training, and those for testing.
std::pair<Files, Files> split_by_name(const Files& paths, const std::string& folder) {
  std::map<Split, Files> groups = by_split(paths, folder);
  const Files& train = groups[Split::train];
  const Files& unnamed = groups[Split::unnamed];
  Files test;
  for (const Split split : {Split::validation, Split::development, Split::test}) {
    if (test.empty()) test = groups[split];
  }
  // Such words may just be part of a title, if most names lack them or no text is for testing.
  const Form form = form_of(paths.front());
  const bool are_titles = (form != Form::tokens && 2 * unnamed.size() > paths.size()) ||
                          (form == Form::text && test.empty());
  if (train.empty() || are_titles) return {paths, {}};
  if (!unnamed.empty()) {
    refuse_mixture(folder, "files that are named for training beside some that name no split",
                   train.front(), unnamed.front());
  }
  return {train, test};
}

std::string take_text(json& record, const std::string& field, const std::string& name) {
  if (record.is_object() && !record.contains(field)) {
    std::vector<std::string> fields;
    for (const auto& item : record.items()) fields.push_back(item.key());
    bad_input(
        "{} has no field {}, and no 'prompt' and 'completion'. Name the one with the text by "
        "TextRequest::text_field; it has {}",
        name, quote(field), fields.empty() ? "none" : list_some(fields));
  }
  json& text = record.is_object() ? record[field] : record;
  if (!text.is_string())
    bad_input("{} has a JSON {} in its field {}, and not text", name, text.type_name(),
              quote(field));
  return with_plain_line_ends(std::move(text.get_ref<std::string&>()));
}

Document document_of(json& record, const std::optional<std::string>& field,
                     const std::string& name) {
  if (!record.is_object() && !record.is_string()) bad_input("{} is not a JSON object", name);
  const bool has_prompt = record.contains("prompt");
  const bool has_completion = record.contains("completion");
  if (field || record.contains("text") || !(has_prompt || has_completion))
    return {name, take_text(record, field.value_or("text"), name)};
  if (has_prompt != has_completion) {
    bad_input(
        "{} needs both of the fields 'prompt' and 'completion', but has only '{}'. To learn one "
        "field as a whole text, name it by TextRequest::text_field",
        name, has_prompt ? "prompt" : "completion");
  }
  return {name, take_text(record, "completion", name), take_text(record, "prompt", name)};
}

/// Calls `visit` with the position of each byte of JSON that is in no string.
void for_each_outside_strings(std::string_view text, auto visit) {
  bool is_in_string = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '"') is_in_string = !is_in_string;
    if (text[at] == '\\') {
      ++at;
    } else if (!is_in_string) {
      visit(at);
    }
  }
}

/// Python writes NaN and Infinity, which JSON lacks. This makes each a 0.
void replace_non_finite(std::string& text) {
  for_each_outside_strings(text, [&](std::size_t at) {
    for (const std::string_view word : {"NaN", "Infinity"}) {
      if (text.compare(at, word.size(), word) != 0) continue;
      std::fill_n(&text[at], word.size(), ' ');
      text[at] = '0';
    }
  });
}

/// About how many values its largest record has.
std::uint64_t most_values_in_a_record(std::string_view text, bool is_list) {
  std::uint64_t most = 0;
  std::uint64_t values = 0;
  std::int64_t depth = is_list ? -1 : 0;
  for_each_outside_strings(text, [&](std::size_t at) {
    const bool opens = text[at] == '[' || text[at] == '{';
    if (opens) ++depth;
    if (text[at] == ']' || text[at] == '}') --depth;
    if (opens || text[at] == ',') most = std::max(most, ++values);
    if (depth <= 0) values = 0;
  });
  return most;
}

/// The file is one list of records, or has one record after another.
void add_records(const std::string& path, std::string text, const std::optional<std::string>& field,
                 std::vector<Document>& documents, Warnings& notes) {
  constexpr std::uint64_t memory_for_each = 128;  // Of a parsed value, or of a Document.
  replace_non_finite(text);
  const bool is_list = trim(text).starts_with('[');
  if (const auto excess = too_large(memory_for_each * most_values_in_a_record(text, is_list)))
    bad_input(
        "{} has a record whose values would take {}. It may lack a closing bracket; if not, keep "
        "only its text",
        path, *excess);
  std::int64_t count = 0;
  const auto next_name = [&] { return fmt::format("{}, record {}", path, count + 1); };
  const auto add = [&](json& record) {
    if (count == 0 && !field && record.contains("text") && record.contains("completion")) {
      notes.push_back(fmt::format(
          "{} has the fields 'text' and 'completion', and only 'text' is learned. To learn the "
          "completions, remove 'text'; to keep it this way, give TextRequest::text_field",
          path));
    }
    documents.push_back(document_of(record, field, next_name()));
    if (const auto excess = too_large(memory_for_each * documents.size()))
      bad_input("{} and the records before it would take {}. {}", next_name(), *excess, use_tokens);
    ++count;
  };
  try {
    if (is_list) {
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

std::vector<FileList> files_at(const std::string& path, bool for_new_model, Warnings& warnings) {
  if (fs::path(path).filename() == "meta.pkl") bad_input("{}", about_meta_pkl(path));
  if (!is_folder(path)) return {FileList{path, {path}}};
  const Paths found = files_under(path);
  Files all(found.begin(), found.end());
  std::ranges::sort(all);  // By the bytes of whole paths, so "a.txt" comes before "a/b.txt".
  if (all.empty()) bad_input("{} is a folder with no files", path);
  const auto file_named = [&](const char* name) {
    const std::string file = fs::path(path) / name;
    return std::ranges::binary_search(all, file) ? Files{file} : Files();
  };
  const auto [train, test] = file_named("train.bin").empty()
                                 ? split_by_name(of_one_form(without_notes(all), path), path)
                                 : std::pair(file_named("train.bin"), file_named("val.bin"));

  const Files meta = holds_tokens(train.front()) ? file_named("meta.pkl") : Files();
  if (for_new_model && !meta.empty())
    warnings.push_back("the tokens stay numbers. " + about_meta_pkl(meta.front()));
  Files rest;
  for (const std::string& file : all) {
    const auto is_in = [&](const Files& used) { return std::ranges::binary_search(used, file); };
    if (!is_in(train) && !is_in(test) && !is_in(meta))
      rest.push_back(as_utf8(fs::path(file).lexically_relative(path).string()));
  }
  if (!rest.empty())
    warnings.push_back(fmt::format("these files of {} are left out: {}", path, list_some(rest)));
  std::vector<FileList> parts;
  for (const Files& paths : {train, test}) {
    if (!paths.empty()) parts.push_back({paths.size() == 1 ? paths.front() : path, paths});
  }
  return parts;
}

std::vector<Document> read_documents(const FileList& files, const TextRequest& request,
                                     Warnings& warnings) {
  std::vector<Document> documents;
  std::uint64_t bytes = 0;
  Warnings of_encodings;
  Warnings of_fields;
  for (const std::string& path : files.paths) {
    constexpr std::uint64_t memory_per_byte = sizeof(std::int32_t);  // A byte may become a token.
    std::string text = with_plain_line_ends(
        open_text(path, of_encodings)->read_all(memory_per_byte, use_tokens, bytes));
    bytes += text.size();
    if (request.text_field || form_of(path) == Form::records) {
      add_records(path, std::move(text), request.text_field, documents, of_fields);
    } else {
      documents.push_back({path, std::move(text)});
    }
  }
  for (const Warnings& alike : {of_encodings, of_fields}) {
    if (!alike.empty()) warnings.push_back(alike.front());
  }
  std::erase_if(documents,
                [](const Document& document) { return document.text.empty() && !document.prompt; });

  const bool has_prompts =
      std::ranges::any_of(documents, [](const Document& one) { return one.prompt.has_value(); });
  const bool has_end_token = request.tokenizer && request.tokenizer->end_of_text();
  for (Document& document : documents) {
    if (has_prompts && !document.prompt) document.prompt = "";
    // With no token to go between documents, each starts on a line of its own.
    const bool needs_end = has_prompts || &document != &documents.back();
    if (needs_end && !has_end_token && !document.text.ends_with('\n')) document.text += '\n';
  }
  return documents;
}

}  // namespace lockstep::detail

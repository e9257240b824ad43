// The files of Hugging Face's tokenizers.
#include "data/text/vocabulary.h"

#include <sstream>

#include <unicode/unistr.h>

#include <lockstep/data/detail/text_file.h>

#include "base/errors.h"
#include "base/json.h"
#include "base/text.h"

namespace lockstep::detail {
namespace {

using nlohmann::json;

/// Files spell each byte as a visible character. A byte that is one in Latin-1 stands for itself,
/// and the others take the characters from U+0100 on.
std::unordered_map<char16_t, char> bytes_by_spelling() {
  std::unordered_map<char16_t, char> bytes;
  char16_t spare = 0x100;
  for (char16_t byte = 0; byte < 0x100; ++byte) {
    const bool is_visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    bytes[is_visible ? byte : spare++] = static_cast<char>(byte);
  }
  return bytes;
}

class VocabularyReader {
 public:
  explicit VocabularyReader(std::filesystem::path folder) : folder_(std::move(folder)) {}

  std::optional<Vocabulary> read() try {
    if (has("tokenizer.json")) {
      read_whole(open_json("tokenizer.json"));
    } else if (has("vocab.json") || has("merges.txt")) {
      read_pair_of_files();
    } else {
      return std::nullopt;
    }
    if (has("tokenizer_config.json")) open("tokenizer_config.json");  // Only to pass it on.
    return std::move(result_);
  } catch (const json::exception& error) {
    bad_input("{} is damaged: {}", file_, describe_json_error(error.what()));
  }

 private:
  bool has(const char* name) const {
    std::error_code ignored;
    return exists(symlink_status(folder_ / name, ignored));
  }
  const std::string& open(const char* name) {
    file_ = folder_ / name;
    return result_.files[name] = read_model_text(file_);
  }
  json open_json(const char* name) { return parse_json(open(name), (folder_ / name).string()); }

  void require(bool holds, std::string_view otherwise) const {
    if (holds) return;
    bad_input("{} is neither GPT-2's kind of tokenizer nor one of characters: {}", file_,
              otherwise);
  }

  void read_whole(const json& all) {
    const json& model = all.at("model");
    const json words = all.value("pre_tokenizer", json());
    require(model.value("type", "BPE") == "BPE", "its model is not BPE");
    require(all.value("normalizer", json()).is_null(), "it has a normalizer");
    result_.has_byte_pairs = !words.is_null();
    require(words.is_null() ? model.at("merges").empty()
                            : words.at("type") == "ByteLevel" && words.value("use_regex", true) &&
                                  !words.value("add_prefix_space", false),
            "it cuts text into words in another way");
    const json added = all.value("added_tokens", json::array());
    add_tokens(model.at("vocab"), added.size());
    for (const json& merge : model.at("merges")) {
      add_merge(merge.is_string()
                    ? merge.get<std::string>()
                    : merge.at(0).get<std::string>() + " " + merge.at(1).get<std::string>());
    }
    for (const json& token : added) {
      require(!token.value("lstrip", false) && !token.value("rstrip", false) &&
                  !token.value("single_word", false),
              "an added token depends on the text around it");
      const std::string content = token.at("content");
      result_.added[content] = add_token(content, token.at("id"));
    }
  }

  void read_pair_of_files() {
    result_.has_byte_pairs = true;
    add_tokens(open_json("vocab.json"), 0);
    std::istringstream lines(open("merges.txt"));
    for (std::string line; std::getline(lines, line);) {
      line.erase(line.find_last_not_of(" \t") + 1);
      if (!line.empty() && !line.starts_with("#version")) add_merge(line);
    }
    if (merges_ == 0) bad_input("{} has no merges", file_);
    if (const auto found = result_.tokens.find("<|endoftext|>"); found != result_.tokens.end())
      result_.added.insert(*found);
  }

  void add_tokens(const json& by_spelling, std::size_t further) {
    if (!by_spelling.is_object() || by_spelling.empty()) bad_input("{} has no tokens", file_);
    most_tokens_ = by_spelling.size() + further;
    for (const auto& [spelling, number] : by_spelling.items()) {
      const std::string bytes = bytes_of(spelling);
      result_.tokens[bytes] = add_token(bytes, number);
    }
  }

  std::int32_t add_token(const std::string& bytes, const json& number) {
    if (!number.is_number_unsigned() || number >= most_tokens_ || bytes.empty())
      bad_input("{} is damaged: the token {} has no valid number", file_, quote(bytes));
    const std::size_t token = number;
    if (token >= result_.bytes.size()) result_.bytes.resize(token + 1);
    // An added token may repeat one of the others, whose spelling we have turned into bytes.
    const std::string& earlier = result_.bytes[token];
    if (!earlier.empty() && earlier != bytes && earlier != bytes_of(bytes)) {
      bad_input("{} is damaged: the tokens {} and {} have the same number", file_, quote(earlier),
                quote(bytes));
    }
    result_.bytes[token] = bytes;
    return static_cast<std::int32_t>(token);
  }

  /// Two tokens, with a space between.
  void add_merge(const std::string& line) {
    const auto token = [&](const std::string& spelling) {
      const auto found = result_.tokens.find(bytes_of(spelling));
      if (found != result_.tokens.end()) return found->second;
      bad_input("{} is damaged: the merge {} is not one of its tokens", file_, quote(line));
    };
    const std::string left = line.substr(0, line.find(' '));
    const std::string right = line.substr(std::min(left.size() + 1, line.size()));
    result_.merges[Vocabulary::pair_of(token(left), token(right))] = {merges_++,
                                                                      token(left + right)};
  }

  /// An added token may be among the others, and is spelled as it is.
  std::string bytes_of(const std::string& spelling) const {
    if (!result_.has_byte_pairs) return spelling;
    std::string bytes;
    const icu::UnicodeString characters = icu::UnicodeString::fromUTF8(spelling);
    for (int i = 0; i < characters.length(); ++i) {
      const auto found = byte_of_.find(characters[i]);
      if (found == byte_of_.end()) return spelling;
      bytes += found->second;
    }
    return bytes;
  }

  std::filesystem::path folder_;
  std::string file_;  ///< The one that is being read.
  std::unordered_map<char16_t, char> byte_of_ = bytes_by_spelling();
  std::size_t most_tokens_ = 0;
  std::int32_t merges_ = 0;
  Vocabulary result_;
};

}  // namespace

std::optional<Vocabulary> read_vocabulary(const std::filesystem::path& folder) {
  return VocabularyReader(folder).read();
}

std::map<std::string, std::string> files_for(const std::vector<std::string>& characters) {
  json numbers = json::object();
  for (std::size_t i = 0; i < characters.size(); ++i) numbers[characters[i]] = i;
  const json tokenizer{{"version", "1.0"},
                       {"added_tokens", json::array()},
                       {"decoder", {{"type", "Fuse"}}},
                       {"model", {{"type", "BPE"}, {"vocab", numbers}, {"merges", json::array()}}}};
  const json config{{"tokenizer_class", "PreTrainedTokenizerFast"},
                    {"clean_up_tokenization_spaces", false},
                    {"model_input_names", json::array({"input_ids", "attention_mask"})}};
  return {{"tokenizer.json", tokenizer.dump(2) + "\n"},
          {"tokenizer_config.json", config.dump(2) + "\n"}};
}

}  // namespace lockstep::detail

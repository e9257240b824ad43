// The files of Hugging Face's tokenizers.
#include "data/text/vocabulary.h"

#include <algorithm>
#include <sstream>

#include <unicode/unistr.h>

#include <lockstep/data/detail/text_file.h>

#include "base/errors.h"
#include "base/json.h"
#include "base/os/paths.h"
#include "base/text.h"

namespace lockstep {
namespace {

using namespace detail;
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
  explicit VocabularyReader(const std::filesystem::path& path) : folder_(path) {
    if (!is_plain_file(path)) return;
    folder_ = path.parent_path();
    if (path.filename() != "vocab.json" && path.filename() != "merges.txt") named_file_ = path;
  }

  std::optional<Vocabulary> read() try {
    if (!has("tokenizer.json") && !has("vocab.json") && !has("merges.txt")) return std::nullopt;
    read_settings();
    has("tokenizer.json") ? read_whole(open_json("tokenizer.json")) : read_pair_of_files();
    read_added_tokens();
    read_special_tokens();
    for (const char* name :
         {"vocab.json", "merges.txt", "added_tokens.json", "special_tokens_map.json"}) {
      if (has(name) && !result_.files.contains(name)) open(name);  // Only to pass it on.
    }
    return std::move(result_);
  } catch (const json::exception& error) {
    bad_input("{} is damaged: {}", file_, describe_json_error(error.what()));
  }

 private:
  /// A tokenizer.json that goes by another name has nothing to do with the files beside it.
  std::filesystem::path path_of(std::string_view name) const {
    if (named_file_.empty() || named_file_.filename() == "tokenizer.json") return folder_ / name;
    return name == "tokenizer.json" ? named_file_ : "";
  }
  bool has(const char* name) const { return is_there(path_of(name)); }
  const std::string& open(const char* name) {
    file_ = path_of(name);
    return result_.files[name] = read_model_text(file_);
  }
  json open_json(const char* name) { return parse_json(open(name), path_of(name).string()); }

  void require(bool holds, std::string_view otherwise) const {
    if (holds) return;
    bad_input("{} is neither GPT-2's kind of tokenizer nor one of characters: {}", file_,
              otherwise);
  }

  /// Files write "off" as false, null, 0 or "", or leave the key out.
  static bool is_on(const json& object, const char* key) {
    const json value = object.value(key, json());
    if (value.is_string()) return !value.get<std::string>().empty();
    return !value.is_null() && value != false && value != 0;
  }
  void require_off(const json& object, std::initializer_list<const char*> keys) const {
    for (const char* key : keys) require(!is_on(object, key), fmt::format("it sets {}", key));
  }

  void read_settings() {
    if (has("tokenizer_config.json")) {
      settings_ = open_json("tokenizer_config.json");
    } else if (!named_file_.empty()) {
      settings_ = {{"tokenizer_class", "PreTrainedTokenizerFast"}};  // The file says all.
      result_.files["tokenizer_config.json"] = settings_.dump(2) + "\n";
    }
    require_off(settings_, {"split_special_tokens"});
    const std::string name =
        is_on(settings_, "tokenizer_class") ? settings_.at("tokenizer_class") : "GPT2Tokenizer";
    has_gpt2_class_ = name == "GPT2Tokenizer" || name == "GPT2TokenizerFast";
    require(has_gpt2_class_ || name == "PreTrainedTokenizerFast" || name == "TokenizersBackend",
            fmt::format("its tokenizer_class is {}. If tokenizer.json says all about it, change "
                        "that to PreTrainedTokenizerFast",
                        quote(name)));
  }

  /// SmolLM's file cuts out each digit first. GPT-2's class in transformers 5 skips that step.
  json without_digits(const json& words) {
    if (words.is_null() || words.at("type") != "Sequence") return words;
    const json& steps = words.at("pretokenizers");
    if (steps.size() == 1) return steps.front();
    if (steps.size() != 2 ||
        steps.front() != json{{"type", "Digits"}, {"individual_digits", true}} ||
        is_on(steps.back(), "add_prefix_space"))
      return words;
    result_.splits_digits = !has_gpt2_class_;
    return steps.back();
  }

  void read_whole(const json& all) {
    const json& model = all.at("model");
    const json words = without_digits(all.value("pre_tokenizer", json()));
    require(model.value("type", "BPE") == "BPE", "its model is not BPE");
    require_off(all, {"normalizer"});
    require_off(model, {"dropout", "continuing_subword_prefix", "end_of_word_suffix"});
    result_.has_byte_pairs = !words.is_null();
    require(words.is_null() ? model.at("merges").empty() && !is_on(model, "ignore_merges")
                            : words.at("type") == "ByteLevel" && words.value("use_regex", true),
            "it cuts text into words in another way");
    if (result_.has_byte_pairs) read_word_settings(model, words);
    const json added = all.value("added_tokens", json::array());
    add_tokens(model.at("vocab"), added.size());
    for (const json& merge : model.at("merges")) {
      const auto half = [&](int i) { return merge.at(i).get<std::string>(); };
      add_merge(merge.is_string() ? merge.get<std::string>() : half(0) + " " + half(1));
    }
    read_template(all.value("post_processor", json()));
    for (const json& token : added) add_whole(token, token.at("id"));
  }

  /// GPT-2's class takes these from tokenizer_config.json, and the others from tokenizer.json.
  /// Versions of transformers differ on what the other file can switch on, so we do not choose.
  void read_word_settings(const json& model, const json& words) {
    const bool in_settings = is_on(settings_, "add_prefix_space");
    const bool in_file = is_on(words, "add_prefix_space");
    result_.adds_space = has_gpt2_class_ ? in_settings : in_file;
    result_.ignores_merges = is_on(model, "ignore_merges");
    require(result_.adds_space == (in_settings || in_file),
            "it and tokenizer_config.json differ on add_prefix_space; make them agree");
    require(!result_.ignores_merges || !has_gpt2_class_,
            "it sets ignore_merges, which GPT-2's class lacks. To have it obeyed, give "
            "tokenizer_config.json the tokenizer_class PreTrainedTokenizerFast");
  }

  /// The tokens that go around each text.
  void read_template(const json& processor) {
    if (processor.is_null() || processor.at("type") == "ByteLevel") return;
    if (processor.at("type") == "Sequence") {
      for (const json& part : processor.at("processors")) read_template(part);
      return;
    }
    std::array<std::vector<std::int32_t>, 2> sides;
    if (processor.at("type") == "TemplateProcessing") {
      std::size_t texts = 0;
      for (const json& part : processor.at("single")) {
        if (part.contains("Sequence")) {
          ++texts;
          continue;
        }
        const std::string name = part.at("SpecialToken").at("id");
        for (const json& token : processor.at("special_tokens").at(name).at("ids"))
          sides.at(texts == 0 ? 0 : 1).push_back(token);
      }
      require(texts == 1, "its post_processor does not have the text once");
    } else {
      require(processor.contains("cls"), "it has an unknown post_processor");
      sides[0].push_back(processor.at("cls").at(1));
      sides[1].push_back(processor.at("sep").at(1));
    }
    result_.before.insert(result_.before.begin(), sides[0].begin(), sides[0].end());
    result_.after.insert(result_.after.end(), sides[1].begin(), sides[1].end());
  }

  void read_pair_of_files() {
    result_.has_byte_pairs = true;
    result_.adds_space = is_on(settings_, "add_prefix_space");
    add_tokens(open_json("vocab.json"), 0);
    std::istringstream lines(open("merges.txt"));
    for (std::string line; std::getline(lines, line);) {
      line.erase(line.find_last_not_of(" \t") + 1);
      if (!line.empty() && !line.starts_with("#version")) add_merge(line);
    }
    if (merges_ == 0) bad_input("{} has no merges", file_);
  }

  /// The settings list them by number. Older folders have two more files in place of that list.
  void read_added_tokens() {
    std::map<std::int64_t, json> by_number;
    if (settings_.contains("added_tokens_decoder")) {
      file_ = folder_ / "tokenizer_config.json";
      for (const auto& [number, token] : settings_.at("added_tokens_decoder").items())
        by_number[parse_number<std::int64_t>(number).value_or(-1)] = token;
    } else {
      if (has("special_tokens_map.json")) settings_.update(open_json("special_tokens_map.json"));
      const json added = has("added_tokens.json") ? open_json("added_tokens.json") : json::object();
      const std::vector<json> special = special_tokens();
      for (const auto& [content, number] : added.items()) {
        const bool is_special = std::ranges::count(special, content, content_of) > 0;
        if (!number_of_added(content))
          by_number[number] = {{"content", content}, {"normalized", !is_special}};
      }
    }
    for (const auto& [number, token] : by_number) add_whole(token, number);
  }

  /// Those that the settings name, in the order in which transformers numbers new ones.
  std::vector<json> special_tokens() const {
    json named = settings_;
    std::vector<json> all;
    const auto take = [&](const json& token) {
      if ((token.is_string() || token.contains("content")) && !content_of(token).empty())
        all.push_back(token);
    };
    for (const char* role : {"bos", "eos", "unk", "sep", "pad", "cls", "mask"}) {
      const std::string key = std::string(role) + "_token";
      take(named[key]);
      named.erase(key);
    }
    for (const auto& [key, token] : named.items()) {
      if (key.ends_with("_token")) take(token);
    }
    const json& extra = named["extra_special_tokens"];
    for (const json& token : extra.empty() ? named["additional_special_tokens"] : extra)
      take(token);
    return all;
  }

  void read_special_tokens() {
    file_ = folder_ / "tokenizer_config.json";
    constexpr const char* usual = "<|endoftext|>";
    if (has_gpt2_class_ && numbers_.contains(usual)) {
      for (const char* key : {"bos_token", "eos_token", "unk_token"}) settings_.emplace(key, usual);
    }
    for (const json& token : special_tokens()) {
      if (!number_of_added(content_of(token))) add_whole(token, json());
    }
    const auto number_for = [&](const char* key) {
      return is_on(settings_, key) ? number_of_added(content_of(settings_.at(key))) : std::nullopt;
    };
    result_.end_of_text = number_for("eos_token");
    if (!result_.end_of_text) result_.end_of_text = number_of_added(usual);
    if (has("tokenizer.json")) return;  // Its post_processor decides.
    if (const auto start = number_for("bos_token"); start && is_on(settings_, "add_bos_token"))
      result_.before = {*start};
    if (const auto end = number_for("eos_token"); end && is_on(settings_, "add_eos_token"))
      result_.after = {*end};
  }

  /// A token is given as a string, or as an object with more about it.
  static std::string content_of(const json& token) {
    return token.is_string() ? token : token.at("content");
  }

  std::optional<std::int32_t> number_of_added(const std::string& content) const {
    for (const auto& round : result_.added) {
      if (round.contains(content)) return round.at(content);
    }
    return std::nullopt;
  }

  /// Adds a token that is found in a text as a whole. Hugging Face keeps the number that it has, or
  /// gives it the next, whatever number the file `claims`.
  void add_whole(const json& token, const json& claims) {
    if (token.is_object()) require_off(token, {"lstrip", "rstrip", "single_word"});
    const std::string content = content_of(token);
    const std::size_t number = numbers_.try_emplace(content, result_.bytes.size()).first->second;
    if (content.empty() || (!claims.is_null() && claims != number))
      bad_input("{} is damaged: the token {} has no valid number", file_, quote(content));
    result_.bytes.resize(std::max(result_.bytes.size(), number + 1));
    result_.bytes[number] = content;
    for (auto& round : result_.added) round.erase(content);
    const bool is_second = token.is_object() &&
                           token.value("normalized", !claims.is_null() && !is_on(token, "special"));
    result_.added.at(is_second ? 1 : 0)[content] = static_cast<std::int32_t>(number);
  }

  void add_tokens(const json& by_spelling, std::size_t further) {
    if (!by_spelling.is_object() || by_spelling.empty()) bad_input("{} has no tokens", file_);
    for (const auto& [spelling, number] : by_spelling.items()) {
      const std::string bytes = bytes_of(spelling);
      if (!number.is_number_unsigned() || number >= by_spelling.size() + further || bytes.empty())
        bad_input("{} is damaged: the token {} has no valid number", file_, quote(bytes));
      const std::size_t token = number;
      result_.bytes.resize(std::max(result_.bytes.size(), token + 1));
      if (!result_.bytes[token].empty()) {
        bad_input("{} is damaged: the tokens {} and {} have the same number", file_,
                  quote(result_.bytes[token]), quote(bytes));
      }
      result_.bytes[token] = bytes;
      // One that is spelled as it is, such as " ", gives way to the one that merges make.
      if (spelling != bytes || !result_.tokens.contains(bytes))
        result_.tokens[bytes] = static_cast<std::int32_t>(token);
      numbers_[spelling] = token;
    }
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
  std::filesystem::path named_file_;  ///< The tokenizer.json, if that was named.
  std::string file_;                  ///< The one that is being read.
  std::unordered_map<char16_t, char> byte_of_ = bytes_by_spelling();
  json settings_ = json::object();  ///< From tokenizer_config.json.
  bool has_gpt2_class_ = true;
  std::unordered_map<std::string, std::size_t> numbers_;  ///< Of all tokens, by their spelling.
  std::int32_t merges_ = 0;
  Vocabulary result_;
};

}  // namespace

std::optional<Tokenizer> Tokenizer::read(const std::filesystem::path& path) {
  std::optional<Vocabulary> vocabulary = VocabularyReader(path).read();
  return vocabulary ? std::optional(Tokenizer(std::move(*vocabulary))) : std::nullopt;
}

std::map<std::string, std::string> detail::files_for(const std::vector<std::string>& characters) {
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

}  // namespace lockstep

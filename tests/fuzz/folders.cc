// A GPT's or a Llama's folder. A "|||" separates the parts of an input, and their number says what
// they are:
//
//   config.json
//   tokenizer.json ||| a text
//   vocab.json ||| merges.txt ||| a text
#include <lockstep/trainers/gpt_files.h>

#include "base/encoding.h"
#include "tests/fuzz/reading.h"

namespace lockstep::fuzz {
namespace {

/// run.sh has put weights into the folder, which is named after its kind of model.
void try_config(std::string_view config, const std::string& folder, auto read, auto make,
                auto files_of) {
  const std::string file = folder + "/config.json";
  write(file, config);
  std::optional<decltype(read(folder, Reading::now))> saved;
  may_refuse([&] { saved = read(folder, Reading::now); });
  if (!saved) return;
  require(kind_of_model(folder) == folder);
  nn::Model model(make(saved->config));
  may_refuse([&] { saved->weights.load_into(model); });
  const auto files = files_of(saved->config, std::nullopt, {});
  write(file, files.at("config.json"));
  require(files_of(read(folder, Reading::now).config, std::nullopt, {}) == files);
}

void try_tokenizer(const char* folder, std::string_view text) {
  may_refuse([&] {
    const std::optional<Tokenizer> tokenizer = Tokenizer::read(folder);
    if (!tokenizer) std::abort();
    tokenizer->encode(text);  // A prompt need not be UTF-8.
    // A tokenizer may put tokens around every text.
    if (tokenizer->encode("").empty()) require_round_trip(*tokenizer, detail::as_utf8(text));
  });
}

}  // namespace
}  // namespace lockstep::fuzz

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using namespace lockstep::fuzz;
  const std::string_view bytes(data, size);
  const std::size_t first = bytes.find("|||");
  const std::size_t last = bytes.rfind("|||");
  if (first == std::string_view::npos) {
    try_config(bytes, "gpt", lockstep::read_gpt, lockstep::nn::make_gpt, lockstep::gpt_files);
    try_config(bytes, "llama", lockstep::read_llama, lockstep::nn::make_llama,
               lockstep::llama_files);
  } else if (last < first + 3) {
    write("whole/tokenizer.json", bytes.substr(0, first));
    try_tokenizer("whole", bytes.substr(first + 3));
  } else {
    write("pair/vocab.json", bytes.substr(0, first));
    write("pair/merges.txt", bytes.substr(first + 3, last - first - 3));
    try_tokenizer("pair", bytes.substr(last + 3));
  }
  return 0;
}

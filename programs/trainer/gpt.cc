// The trainer's GPT: its sizes, from the flags or from --init, and what a run saves of it.
#include "programs/trainer/trainer.h"

namespace lockstep::program {
namespace {

/// The reverse of `with_sizes`. A checkpoint keeps these.
Settings flags_of(const nn::GPTConfig& config) {
  return {{"--layers", std::to_string(config.layers)},
          {"--heads", std::to_string(config.heads)},
          {"--width", std::to_string(config.width)},
          {"--context", std::to_string(config.context)},
          {"--dropout", fmt::to_string(config.dropout)}};
}

/// A run that has never finished may have no config.json. Its checkpoint's settings then give all
/// sizes but the vocabulary's, which follows from the number of weights.
SavedGPT read_gpt_without_config(const std::string& path, const std::filesystem::path& folder) {
  SavedModel saved = read_model(path);
  if (!saved.settings.contains("--init")) return read_gpt(path);  // Which says what is missing.
  if (saved.settings.at("--init") != "none") {
    bad_input(
        "{} does not keep the sizes and the tokenizer of the model that its run started from. Copy "
        "that model's config.json and tokenizer files into its folder",
        saved.file);
  }
  nn::GPTConfig config = with_sizes({.vocabulary = 1, .deviation = 0}, FlagValues(saved.settings));
  const double rest =
      static_cast<double>(saved.weights.elements()) - nn::make_gpt(config).count_weights();
  config.vocabulary += static_cast<std::int64_t>(std::max(rest, 0.0)) / config.width;
  return {config, std::move(saved), Tokenizer::read(folder)};
}

SavedGPT read_initial_gpt(const std::filesystem::path& path) {
  std::error_code ignored;
  const std::filesystem::path folder = is_directory(path, ignored) ? path : path.parent_path();
  if (!exists(folder / "config.json", ignored)) return read_gpt_without_config(path, folder);
  SavedGPT gpt = read_gpt(path);
  if (!gpt.weights.settings.contains("--heads")) return gpt;
  // The config.json beside a checkpoint may be from before its run, so the run's flags count. Only
  // --context does not, since a run may use fewer positions than its model has.
  FlagValues run(gpt.weights.settings);
  run.set_defaults({{"--context", std::to_string(gpt.config.context)}});
  gpt.config = with_sizes(gpt.config, run);
  return gpt;
}

/// `config.context` is how many positions the model has, of which it may use fewer.
Design design_gpt(nn::GPTConfig config, const Settings& files, TextModel& model) {
  config.vocabulary = model.vocabulary.value_or(0);
  Settings settings = flags_of(config);
  settings["--context"] = std::to_string(model.context);
  const auto counted = [](std::int64_t count, const char* thing) {
    return fmt::format("{} {}{}", count, thing, count == 1 ? "" : "s");
  };
  // For each token: what the blocks save, and then the scores and their gradient.
  const auto attention =
      static_cast<double>(config.heads * model.context * (config.dropout > 0 ? 3 : 1));
  const double values = (static_cast<double>(config.layers + 1) *
                         ((16 * static_cast<double>(config.width)) + attention)) +
                        (2 * static_cast<double>(config.vocabulary));
  return {.layers = nn::make_gpt(config),
          .initial = std::move(model.initial),
          .name = fmt::format("gpt of {}, {}, width {}, context {}, vocabulary {}",
                              counted(config.layers, "layer"), counted(config.heads, "head"),
                              config.width, model.context, fmt::group_digits(config.vocabulary)),
          .values_per_sample = values * static_cast<double>(model.context),
          .size_flags = "--layers, --width, --context",
          .record = {.settings = settings, .files = gpt_files(config, model.tokenizer, files)}};
}

}  // namespace

nn::GPTConfig with_sizes(nn::GPTConfig config, const FlagValues& flags) {
  config.layers = flags.whole("--layers", 1, 1000);
  config.heads = flags.whole("--heads", 1, 1'000'000);
  config.width = flags.whole("--width", 1, 1'000'000);
  config.context = flags.whole("--context", 1, 1'000'000);
  config.dropout = static_cast<float>(flags.fraction("--dropout"));
  return config;
}

TextModel open_gpt(const Flags& flags) {
  const std::optional<std::string> init = flags.given("--init");
  SavedGPT saved = init ? read_initial_gpt(*init) : SavedGPT{};
  const Settings fixed = flags_of(saved.config);
  FlagValues values = static_cast<const FlagValues&>(flags);
  if (init) values.set_defaults(fixed);
  nn::GPTConfig config = with_sizes(saved.config, values);
  const std::int64_t context = config.context;
  if (init) {
    for (const char* flag : {"--layers", "--heads", "--width"}) {
      if (flags_of(config).at(flag) == fixed.at(flag)) continue;
      bad_input("{} has {} {}, and not {}; leave that flag out", *init, flag, fixed.at(flag),
                flags.text(flag));
    }
    config.context = saved.config.context;
    if (context > config.context)
      bad_input("--context can be at most {}, since {} knows no further positions", config.context,
                *init);
  }
  if (config.width % config.heads != 0) {
    bad_input("--width {} cannot be cut into --heads {} equal parts; choose a multiple of {}",
              config.width, config.heads, config.heads);
  }
  return {std::move(saved.weights), init ? std::optional(config.vocabulary) : std::nullopt,
          saved.tokenizer, context, std::bind_front(design_gpt, config, saved.files)};
}

}  // namespace lockstep::program

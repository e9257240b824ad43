// The trainer's GPT and Llama: their sizes, from the flags or from --init, and what a run saves.
#include "programs/trainer/trainer.h"

namespace lockstep::program {
namespace {

/// What differs between the two.
struct Gpt {
  using Config = nn::GPTConfig;
  static constexpr const char* name = "gpt";
  static constexpr auto make = nn::make_gpt;
  static constexpr auto read = read_gpt;
  static constexpr auto files = gpt_files;

  static std::int64_t most_slices(const Config& c) { return c.heads; }

  /// How many floats a block keeps for each token, until its backward pass.
  static std::int64_t kept_by_block(const Config& c) { return (c.dropout > 0 ? 18 : 16) * c.width; }
};

struct Llama {
  using Config = nn::LlamaConfig;
  static constexpr const char* name = "llama";
  static constexpr auto make = nn::make_llama;
  static constexpr auto read = read_llama;
  static constexpr auto files = llama_files;

  static std::int64_t most_slices(const Config& c) { return c.kv_heads; }
  static std::int64_t kept_by_block(const Config& config) {
    const Config c = config.completed();
    return (4 * c.width) + (2 * (c.heads + c.kv_heads) * c.head_width) + (4 * c.hidden);
  }
};

template <class Config>
constexpr bool has_kv_heads = requires(Config config) { config.kv_heads; };

/// `config`, with the sizes and the dropout that the flags give.
template <class Config>
Config with_sizes(Config config, const FlagValues& flags) {
  config.layers = flags.whole("--layers", 1, 1000);
  config.heads = flags.whole("--heads", 1, 1'000'000);
  config.width = flags.whole("--width", 1, 1'000'000);
  // The same limits as for a config.json, so that a run's folder can be read again.
  config.context = flags.whole("--context", 1, has_kv_heads<Config> ? 100'000'000 : 1'000'000);
  config.dropout = static_cast<float>(flags.fraction("--dropout"));
  if constexpr (has_kv_heads<Config>)
    config.kv_heads = flags.count("--kv-heads", 1'000'000).value_or(config.heads);
  return config;
}

/// The reverse of `with_sizes`. A checkpoint keeps these.
template <class Config>
Settings flags_of(const Config& config) {
  Settings flags{{"--layers", std::to_string(config.layers)},
                 {"--heads", std::to_string(config.heads)},
                 {"--width", std::to_string(config.width)},
                 {"--context", std::to_string(config.context)},
                 {"--dropout", fmt::to_string(config.dropout)}};
  if constexpr (has_kv_heads<Config>) flags["--kv-heads"] = std::to_string(config.kv_heads);
  return flags;
}

/// For a new model.
template <class Config>
void check_sizes_fit(const Config& config) {
  if (config.width % config.heads != 0) {
    bad_input("--width {} cannot be cut into --heads {} equal parts; choose a multiple of {}",
              config.width, config.heads, config.heads);
  }
  if constexpr (has_kv_heads<Config>) {
    if (config.width % (2 * config.heads) != 0) {
      bad_input(
          "rotary positions turn pairs of values, so --width must be a multiple of {}, twice "
          "--heads, and not {}",
          2 * config.heads, config.width);
    }
    if (config.heads % config.kv_heads != 0)
      bad_input("--kv-heads must divide --heads {}, and {} does not", config.heads,
                config.kv_heads);
  }
}

/// A run that has never finished may have no config.json. Its checkpoint's settings then give all
/// sizes but the vocabulary's, which follows from the number of weights.
template <class Kind>
auto read_without_config(const std::string& path, const std::filesystem::path& folder) {
  SavedModel saved = read_model(path, Reading::later);
  if (!saved.settings.contains("--init"))
    return Kind::read(path, Reading::later);  // Which says what is missing.
  if (saved.settings.at("--init") != "none") {
    bad_input(
        "{} does not keep the sizes and the tokenizer of the model that its run started from. Copy "
        "that model's config.json and tokenizer files into its folder",
        saved.file);
  }
  auto config = with_sizes<typename Kind::Config>({.vocabulary = 1, .deviation = 0},
                                                  FlagValues(saved.settings));
  const double rest = saved.count_weights() - Kind::make(config).count_weights();
  config.vocabulary += static_cast<std::int64_t>(std::max(rest, 0.0)) / config.width;
  return SavedTextModel<typename Kind::Config>{config, std::move(saved), Tokenizer::read(folder)};
}

template <class Kind>
auto read_initial(const std::filesystem::path& path) {
  std::error_code ignored;
  const std::filesystem::path folder = is_directory(path, ignored) ? path : path.parent_path();
  if (!exists(folder / "config.json", ignored)) return read_without_config<Kind>(path, folder);
  auto saved = Kind::read(path, Reading::later);
  if (!saved.weights.settings.contains("--heads")) return saved;
  // The config.json beside a checkpoint may be from before its run, so the run's flags count. Only
  // --context does not, since a run may use fewer positions than its model has.
  FlagValues run(saved.weights.settings);
  run.set_defaults({{"--context", std::to_string(saved.config.context)}});
  saved.config = with_sizes(saved.config, run);
  return saved;
}

/// `config.context` is how many positions the model has, of which it may use fewer.
template <class Kind>
Design design_model(typename Kind::Config config, const Settings& files, bool recomputes,
                    TextModel& model) {
  config.vocabulary = model.vocabulary.value_or(0);
  Settings settings = flags_of(config);
  settings["--context"] = std::to_string(model.context);
  const auto counted = [](std::int64_t count, const char* thing) {
    return fmt::format("{} {}{}", count, thing, count == 1 ? "" : "s");
  };
  std::string heads = counted(config.heads, "head");
  if constexpr (has_kv_heads<typename Kind::Config>) {
    if (config.kv_heads != config.heads) heads += fmt::format(" ({} for keys)", config.kv_heads);
  }
  // For each token: what the blocks keep, one more block to work in, and the scores with their
  // gradient.
  const auto block = static_cast<double>(Kind::kept_by_block(config));
  const double values = (static_cast<double>(config.layers) *
                         (recomputes ? static_cast<double>(config.width) : block)) +
                        block + (2 * static_cast<double>(config.vocabulary));
  return {.layers = Kind::make(config),
          .initial = std::move(model.initial),
          .name = fmt::format("{} of {}, {}, width {}, context {}, vocabulary {}", Kind::name,
                              counted(config.layers, "layer"), heads, config.width, model.context,
                              fmt::group_digits(config.vocabulary)),
          .values_per_sample = values * static_cast<double>(model.sample_length),
          .kept_whole = static_cast<double>(config.vocabulary) * static_cast<double>(config.width),
          .blocks = static_cast<double>(config.layers),
          .size_flags = "--layers, --width, --context",
          .record = {.settings = settings, .files = Kind::files(config, model.tokenizer, files)}};
}

template <class Kind>
TextModel open_model(const Flags& flags, std::int64_t most_default_context) {
  const std::optional<std::string> init = flags.given("--init");
  auto saved = init ? read_initial<Kind>(*init) : SavedTextModel<typename Kind::Config>{};
  const Settings fixed = flags_of(saved.config);
  FlagValues values = static_cast<const FlagValues&>(flags);
  if (init) {
    values.set_defaults(fixed);
    values.set_defaults(
        {{"--context", std::to_string(std::min(saved.config.context, most_default_context))}});
  }
  auto config = with_sizes(saved.config, values);
  if (const auto slices = flags.count("--slices", 4096)) config.slices = static_cast<int>(*slices);
  const std::int64_t context = config.context;
  if (init) {
    for (const auto& [flag, value] : flags_of(config)) {
      if (flag == "--context" || flag == "--dropout" || value == fixed.at(flag)) continue;
      bad_input("{} has {} {}, and not {}; leave that flag out", *init, flag, fixed.at(flag),
                flags.text(flag));
    }
    config.context = saved.config.context;
    if (context > config.context)
      bad_input("--context can be at most {}, since {} knows no further positions", config.context,
                *init);
  } else {
    check_sizes_fit(config);
  }
  if (config.slices > Kind::most_slices(config)) {
    bad_input("--slices can be at most {}, since each needs a head{} of its own",
              Kind::most_slices(config), has_kv_heads<typename Kind::Config> ? " of keys" : "");
  }
  return {
      .initial = std::move(saved.weights),
      .vocabulary = init ? std::optional(config.vocabulary) : std::nullopt,
      .tokenizer = saved.tokenizer,
      .context = context,
      .sample_length = context,
      .end_tokens = saved.end_tokens,
      .design = std::bind_front(design_model<Kind>, config, saved.files, flags.training.recompute)};
}

}  // namespace

void check_sizes(const FlagValues& flags) { with_sizes(nn::GPTConfig(), flags); }

TextModel open_gpt(const Flags& flags) { return open_model<Gpt>(flags, most_count); }

// Published Llamas allow so many tokens that a whole context would rarely fit in memory.
TextModel open_llama(const Flags& flags) {
  return open_model<Llama>(flags, flags.generates() ? most_count : 1024);
}

}  // namespace lockstep::program

// The trainer's GPT: training it, scoring it, and having it write.
#include <sstream>

#include <lockstep/lockstep.h>

#include "programs/common/input.h"
#include "programs/trainer/commands.h"

namespace lockstep::program {
namespace {

/// What --init has, or a new model, with the flags applied. A new one has no vocabulary yet.
SavedGPT choose_gpt(const Flags& flags, bool warns) {
  SavedGPT gpt = flags.init ? read_gpt(*flags.init) : SavedGPT{};
  if (warns) std::ranges::for_each(gpt.weights.warnings, print_warning);
  const auto apply = [&](const char* flag, std::optional<std::int64_t> given, std::int64_t& size) {
    if (flags.init && given && given != size)
      bad_input("{} has --{} {}, and not {}; leave that flag out", *flags.init, flag, size, *given);
    size = given.value_or(size);
  };
  nn::GPTConfig& config = gpt.config;
  const ShapeFlags& shape = flags.shape;
  apply("layers", shape.layers, config.layers);
  apply("heads", shape.heads, config.heads);
  apply("width", shape.width, config.width);
  if (!flags.init) config.context = shape.context.value_or(config.context);
  if (shape.context > config.context) {
    bad_input("--context can be at most {}, since {} knows no further positions", config.context,
              flags.init.value_or(""));
  }
  config.dropout = shape.dropout.value_or(config.dropout);
  if (config.width % config.heads != 0) {
    bad_input("--width {} cannot be cut into --heads {} equal parts; choose a multiple of {}",
              config.width, config.heads, config.heads);
  }
  return gpt;
}

std::int64_t context_of(const Flags& flags, const SavedGPT& gpt) {
  return flags.shape.context.value_or(gpt.config.context);
}

TextRequest request_for(const Flags& flags, const SavedGPT& gpt) {
  return {.path = flags.evaluate.value_or(flags.data.path),
          .test_path = flags.data.test_path,
          .context = context_of(flags, gpt),
          .vocabulary = flags.init ? std::optional(gpt.config.vocabulary) : std::nullopt,
          .tokenizer = gpt.tokenizer,
          .text_field = flags.text_field};
}

/// It also frees the file's weights, which are as large as the model's.
nn::Model make_model(const Flags& flags, SavedGPT& gpt, Device device) {
  nn::Model model(nn::make_gpt(gpt.config), flags.training.seed, device);
  if (flags.init) std::exchange(gpt.weights, {}).load_into(model);
  return model;
}

std::string describe(const nn::GPTConfig& config, std::int64_t context) {
  const auto counted = [](std::int64_t count, const char* thing) {
    return fmt::format("{} {}{}", count, thing, count == 1 ? "" : "s");
  };
  return fmt::format("gpt of {}, {}, width {}, context {}, vocabulary {}",
                     counted(config.layers, "layer"), counted(config.heads, "head"), config.width,
                     context, fmt::group_digits(config.vocabulary));
}

ModelSize size_of(const nn::GPTConfig& config, std::int64_t context) {
  // For each token: what the blocks save, and then the scores and their gradient.
  const auto attention = static_cast<double>(config.heads * context * (config.dropout > 0 ? 3 : 1));
  const double values = (static_cast<double>(config.layers + 1) *
                         ((16 * static_cast<double>(config.width)) + attention)) +
                        (2 * static_cast<double>(config.vocabulary));
  return {"a " + describe(config, context), nn::make_gpt(config).count_weights(),
          values * static_cast<double>(context), "--layers, --width, --context"};
}

/// An epoch has as many tokens as the text.
void plan_steps(Flags& flags, const TextData& data, std::int64_t context, const Settings& resumed) {
  TrainerOptions& options = flags.training;
  const std::int64_t epoch = ((data.train.tokens() - 1) / (options.batch_size * context)) + 1;
  options.random_batches_per_epoch = epoch;
  // An empty micro-batch would cost a whole gradient of zeros.
  if (!options.micro_batches && options.sum_order == SumOrder::fixed)
    options.micro_batches = std::min<std::int64_t>(options.batch_size, 8);
  if (flags.has_warmup) return;
  const std::int64_t steps =
      options.total_steps.value_or(options.epochs * std::min(epoch, most_count));
  std::int64_t& warmup = options.learning_rate.warmup_steps;
  warmup = std::min<std::int64_t>(steps / 20, 100);
  if (resumed.contains("--warmup-steps"))
    warmup = number_in<std::int64_t>(resumed.at("--warmup-steps")).value_or(warmup);
}

/// What comes before a text that has no prompt: the end of a document, or else of a line.
std::int64_t first_token(const SavedGPT& gpt) {
  if (!gpt.tokenizer) return 0;
  const std::int64_t count = std::min(gpt.config.vocabulary, gpt.tokenizer->size());
  if (const std::int64_t end = gpt.tokenizer->end_of_text().value_or(count); end < count)
    return end;
  for (std::int64_t token = 0; token < count; ++token) {
    if (std::string unfinished; gpt.tokenizer->decode(token, unfinished) == "\n") return token;
  }
  return 0;
}

/// A model with no tokenizer takes its prompt as numbers.
std::vector<std::int64_t> tokens_of(const std::string& prompt, const SavedGPT& gpt) {
  std::vector<std::int64_t> tokens;
  if (gpt.tokenizer) {
    std::ranges::copy(gpt.tokenizer->encode(prompt, "--prompt"), std::back_inserter(tokens));
  } else {
    std::istringstream words(prompt);
    for (std::string word; words >> word;)
      tokens.push_back(number_in<std::int64_t>(word).value_or(-1));
  }
  for (const std::int64_t token : tokens) {
    if (token >= 0 && token < gpt.config.vocabulary) continue;
    if (gpt.tokenizer) {
      bad_input("tokenizer.json finds the token {} in --prompt, but the model knows only 0 to {}",
                token, gpt.config.vocabulary - 1);
    }
    bad_input("the model has no tokenizer.json, so give --prompt as numbers from 0 to {}",
              gpt.config.vocabulary - 1);
  }
  return tokens.empty() ? std::vector{first_token(gpt)} : tokens;
}

/// Gives `print` the prompt, and then each new piece of text.
void write_text(const nn::Model& model, const SavedGPT& gpt, const std::string& prompt,
                const nn::GenerateOptions& options,
                const std::function<void(const std::string&)>& print) {
  const std::vector<std::int64_t> tokens = tokens_of(prompt, gpt);
  print(prompt);
  std::string unfinished;
  const char* space = prompt.empty() ? "" : " ";
  nn::generate(model, tokens, options, [&](std::int64_t token) {
    print(gpt.tokenizer ? gpt.tokenizer->decode(token, unfinished)
                        : fmt::format("{}{}", std::exchange(space, " "), token));
  });
  if (gpt.tokenizer) print(gpt.tokenizer->decode(std::nullopt, unfinished));
}

}  // namespace

RunResult train_gpt(const Group& world, Flags& flags, TrainingRun& run) {
  SavedGPT gpt = choose_gpt(flags, world.rank() == 0);
  const std::int64_t context = flags.shape.context.emplace(context_of(flags, gpt));
  const TextData data = read_text(world, request_for(flags, gpt));
  gpt.config.vocabulary = data.vocabulary;
  gpt.tokenizer = data.tokenizer;
  const nn::GPTConfig& config = gpt.config;
  plan_steps(flags, data, context, run.resumed_settings());
  check_model_fits(flags, size_of(config, context), world);
  nn::Model model = make_model(flags, gpt, world.device());
  const auto optimizer = make_optimizer(flags, nn::NoDecay::of_vectors(model));
  const nn::CrossEntropy loss;
  Trainer trainer(world, model, loss, *optimizer, data.train, flags.training);

  const bool has_characters = gpt.tokenizer && !gpt.tokenizer->has_byte_pairs();
  RunDescription description = describe_run(
      world, flags, trainer, describe(config, context),
      fmt::format("{}, {} train + {} test {}", flags.data.path,
                  fmt::group_digits(data.train.tokens()), fmt::group_digits(data.test.tokens()),
                  has_characters ? "characters" : "tokens"));
  description.settings.insert({{"--layers", std::to_string(config.layers)},
                               {"--heads", std::to_string(config.heads)},
                               {"--width", std::to_string(config.width)},
                               {"--context", std::to_string(context)},
                               {"--dropout", fmt::format("{}", config.dropout)},
                               {"the hash of the tokens", data.fingerprint}});
  std::ranges::copy(data.warnings, std::back_inserter(description.warnings));
  description.files = gpt_files(config, gpt.tokenizer, gpt.files);
  description.sample_text = [&] {
    // A token's time grows with the weights, and this should take a second or two.
    const std::int64_t count =
        std::clamp<std::int64_t>(3'000'000'000 / model.weights().elements(), 10, 500);
    std::string text;
    write_text(model, gpt, "", {.count = count, .context = context, .seed = flags.training.seed},
               [&](const std::string& piece) { text += piece; });
    return text;
  };
  return run.fit(trainer, &data.test, description);
}

void evaluate_gpt_command(const Group& world, const Flags& flags) {
  const bool leads = world.rank() == 0;
  SavedGPT gpt = choose_gpt(flags, leads);
  const TextData data = read_test_text(world, request_for(flags, gpt));
  if (leads) std::ranges::for_each(flags.warnings, print_warning);
  if (leads) std::ranges::for_each(data.warnings, print_warning);
  const Evaluation result =
      evaluate(world, make_model(flags, gpt, world.device()), nn::CrossEntropy(), data.test);
  if (leads) print_scores(flags, result.samples, {{"test_loss", result.loss}});
}

void generate_command(Device device, const Flags& flags) {
  SavedGPT gpt = choose_gpt(flags, true);
  std::ranges::for_each(flags.warnings, print_warning);
  nn::GenerateOptions options = flags.generate.value_or(nn::GenerateOptions{});
  options.context = context_of(flags, gpt);
  if (const std::size_t length = tokens_of(flags.prompt, gpt).size();
      std::cmp_greater(length, options.context)) {
    print_warning(fmt::format("the prompt has {} tokens, of which the model sees only the last {}",
                              length, options.context));
  }
  write_text(make_model(flags, gpt, device), gpt, flags.prompt, options, print_result);
  print_result("\n");
}

}  // namespace lockstep::program

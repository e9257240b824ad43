#include "programs/trainer/flags.h"

#include <lockstep/comm/version.h>
#include <lockstep/trainers/model_file.h>

#include "programs/common/flag_values.h"

namespace lockstep::program {
namespace {

constexpr const char* examples = R"(
Examples:
  trainer --world-size 4
  trainer --world-size 4 --backend nccl
  trainer --world-size 4 --model cnn --data /usr/share/datasets/fashion-mnist
  trainer --world-size 4 --model gpt --data book.txt --out writer
  trainer --init writer --prompt 'Once upon' --generate 300
  trainer --data houses.csv --target price --out run
  trainer --init run/model.safetensors --predict new-houses.csv > prices.csv
  trainer --init run/model.safetensors --evaluate sold-houses.csv

Progress goes to standard error. The digest, a hash of the final weights, goes to standard
output, and is the same at every world size.
Exit status: 0 done, 1 failed while running, 2 bad flags or input, 128+N stopped by signal N.
)";

cxxopts::Options describe_flags() {
  const auto text = text_value;
  const auto text_or = [](const char* fallback) { return text_value()->default_value(fallback); };
  cxxopts::Options options =
      job_options("trainer", "Trains a perceptron, a CNN or a GPT on several ranks, in lockstep.");
  // clang-format off
  options.add_options("Data")
      ("data", "A CSV, TSV or .npz file, or a folder of .npy or IDX files or of pictures; for gpt, a text, "
               "JSON records, tokens in a .bin or .npy file, or a folder of those (default: generated spirals)",
       text(), "PATH")
      ("test-data", "The same, to test on (default: that of --data, or a tenth of it)", text(), "PATH")
      ("image-size", "Scale pictures to this height and width; one number makes them square", text(), "H,W")
      ("task", "classification or regression (default: inferred from the target)", text(), "NAME")
      ("target", "The column to predict, by name or position from 1 (default: one called target, label, "
                 "class or y, else the last)", text(), "COLUMN")
      ("ignore", "Columns to leave out", text(), "A,B")
      ("categorical", "Columns to one-hot encode whatever they hold", text(), "A,B")
      ("missing", "What to do with empty cells: refuse, fill, or drop their rows (default: refuse)", text(), "HOW")
      ("text-field", "For gpt: the field of each JSON record that has its text (default: text)", text(), "NAME")
      ("header", "Whether the first row names the columns: yes or no (default: inferred)", text(), "WORD");
  options.add_options("Model")
      ("model", "mlp, cnn or gpt (default: that of --init, or else mlp)", text(), "NAME")
      ("hidden", "Widths of the hidden layers, or none (default: 256,128; for cnn, 128)", text(), "N,N")
      ("activation", "relu, gelu, tanh or sigmoid", text_or("relu"), "NAME")
      ("channels", "For cnn: the channels of each convolution", text_or("32,64"), "N,N")
      ("layers", "For gpt: transformer blocks", text_or("4"), "N")
      ("heads", "For gpt: attention heads", text_or("4"), "N")
      ("width", "For gpt: values for each token", text_or("128"), "N")
      ("context", "For gpt: tokens that it sees at once", text_or("64"), "N")
      ("dropout", "Chance of dropping a hidden value in training (default: 0; for cnn, 0.25)", text(), "P")
      ("init", "Start from a run's folder or model.safetensors, from layers that PyTorch saved, or from "
               "a Hugging Face folder of GPT-2", text(), "PATH")
      ("predict", "Do not train, but print the predictions of --init for these samples, as CSV; - is standard input", text(), "PATH")
      ("probabilities", "With --predict, add a column for each class's probability")
      ("evaluate", "Do not train, but print how --init scores on these samples", text(), "PATH")
      ("prompt", "Do not train, but print this text and how --init goes on with it", text(), "TEXT")
      ("generate", "The same, for this many tokens", text_or("200"), "N")
      ("temperature", "How much chance is in that text; 0 takes the likeliest token", text_or("1"), "T");
  options.add_options("Optimisation")
      ("optimizer", "sgd or adamw (default: sgd; for cnn and gpt, adamw)", text(), "NAME")
      ("lr", "Learning rate (default: 0.05 for sgd; 0.001 for adamw, but 0.003 for cnn, and 0.0001 for "
             "gpt with --init)", text(), "X")
      ("momentum", "For sgd", text_or("0.9"), "X")
      ("beta2", "For adamw (default: 0.999; for gpt, 0.99)", text(), "X")
      ("weight-decay", "Pull of weights toward 0 (default: 0 for sgd; 0.01 for adamw, but 0.1 for gpt)", text(), "X")
      ("schedule", "constant, or cosine over the whole run (default: constant; for cnn and gpt, cosine)", text(), "NAME")
      ("final-lr", "Where the cosine ends (default: 0; for gpt, a tenth of --lr)", text(), "X")
      ("warmup-steps", "Steps over which the learning rate first rises (default: 0; for gpt, a twentieth of "
                       "the run, up to 100)", text(), "N")
      ("clip-norm", "Scale the summed gradient down to at most this norm, or none (default: none; "
                    "for gpt, 1). On small data the trainer may choose 1, and then says so", text(), "X");
  options.add_options("Run")
      ("sync", fmt::format("How gradients are summed: {} (default: the first; for cnn and gpt, sharded, or all-reduce with --min-world-size)",
                           fmt::join(sync_strategies(), ", ")), text(), "NAME")
      ("sum-order", "fixed, for the same bits at any world size; or any, the backend's own, for large jobs",
       text_or("fixed"), "NAME")
      ("batch-size", "Samples in a step, over all ranks (default: 256; for cnn, 128; for gpt, 12)", text(), "N")
      ("micro-batches", "Pieces that each batch is cut into, whatever the world size; each rank "
                        "needs one (default: 8, or one a rank under --sum-order any; for gpt, at most --batch-size)", text(), "N")
      ("epochs", "Passes over the training data (default: 5, but a small data set trains until it "
                 "stops improving; for cnn, 8)", text(), "N")
      ("total-steps", "The length of the run, in place of --epochs (default for gpt: 2000)", text(), "N")
      ("patience", "Set a tenth of the training data aside, stop when its loss has not improved for this "
                   "many epochs, and keep the best model", text(), "N")
      ("steps", "Stop after this many steps; the schedule still spans the whole run", text(), "N")
      ("verify", "Check each step's synced gradient against one that every rank computes alone")
      ("seed", "For initial weights, shuffling, dropout and generated text", text_or("0"), "N");
  options.add_options("Output")
      ("out", "A folder for the model, checkpoints, metrics and report", text(), "DIR")
      ("checkpoint-every", "Also save every N steps, and not only after each epoch and each minute", text(), "N")
      ("resume", "Go on from the newest checkpoint in --out; give the run's other flags again")
      ("max-restarts", "Resume by itself this many times when a rank dies", text_or("0"), "N")
      ("min-world-size", "Carry on from memory when ranks die, freeze or are cut off, while at least N "
                         "remain; --max-restarts then replaces them", text(), "N")
      ("trace", "Write trace.json for Perfetto, in --out or else here")
      ("json", "Print the result as one line of JSON");
  // clang-format on
  return options;
}

void read_data_flags(const FlagValues& values, DataRequest& data) {
  if (!values.has("predict") && !values.has("evaluate"))
    values.require("data",
                   {"test-data", "task", "target", "ignore", "categorical", "missing", "header"});
  if (values.has("image-size")) {
    if (!values.has("predict") && !values.has("evaluate")) values.require("data", {"image-size"});
    const std::vector<std::int64_t> sides = values.widths("image-size");
    if (sides.empty() || sides.size() > 2) values.refuse("image-size", "like 64 or 48,64");
    data.image_size = {sides.front(), sides.back()};
  }
  data.path = values.path("data").value_or("");
  data.test_path = values.path("test-data");
  if (values.has("task"))
    data.classifies = values.choice("task", {"classification", "regression"}) == "classification";
  if (values.has("target")) data.target = values.text("target");
  data.ignored = values.names("ignore");
  data.categorical = values.names("categorical");
  if (values.has("missing")) {
    const std::string how = values.choice("missing", {"refuse", "fill", "drop"});
    data.missing = how == "fill"   ? DataRequest::Missing::fill
                   : how == "drop" ? DataRequest::Missing::drop
                                   : DataRequest::Missing::refuse;
  }
  if (values.has("header")) data.has_header = values.choice("header", {"yes", "no"}) == "yes";
}

/// Without training, a flag that only training uses is refused. --seed is not one of those.
void refuse_training_flags(const FlagValues& values, const Flags& flags,
                           const cxxopts::Options& options) {
  if (flags.predict && flags.evaluate) bad_input("give either --predict or --evaluate, not both");
  if (flags.generate && flags.evaluate) bad_input("give either --generate or --evaluate, not both");
  const char* const instead = flags.predict    ? "--predict prints CSV"
                              : flags.generate ? "--generate prints text"
                                               : "--evaluate only scores a model";
  for (const std::string group : {"Output", "Run", "Optimisation", "Data"}) {
    // The other models may take their preprocessing from --data.
    if (group == "Data" && flags.model != "gpt") continue;
    for (const cxxopts::HelpOptionDetails& option : options.group_help(group).options) {
      const std::string& flag = option.l.front();
      const bool scores = flags.evaluate && (flag == "json" || flag == "text-field");
      if (values.has(flag) && flag != "seed" && !scores)
        bad_input("--{} is for training; {}", flag, instead);
    }
  }
}

/// Nothing if --init cannot be read. Reading it will then say why, which matters more than a flag.
std::optional<std::string> model_of(const FlagValues& values) {
  const std::optional<std::string> init = values.path("init");
  std::optional<std::string> saved = init ? kind_of_model(*init) : "mlp";
  if (!values.has("model")) return saved;
  std::string model = values.choice("model", {"mlp", "cnn", "gpt"});
  if (init && saved && saved != model)
    bad_input("{} holds a model for --model {}, and not {}; leave --model out", *init, *saved,
              model);
  return model;
}

void refuse_other_models_flags(const FlagValues& values, const std::string& model) {
  const auto only_for = [&](std::string_view models, std::initializer_list<const char*> flags) {
    for (const char* flag : flags) {
      if (values.has(flag) && models.find(model) == std::string_view::npos)
        bad_input("--{} is for --model {}, but the model is {}", flag, models, model);
    }
  };
  only_for("cnn", {"channels"});
  only_for("gpt", {"layers", "heads", "width", "context", "prompt", "generate", "temperature",
                   "text-field"});
  only_for("mlp or cnn", {"hidden", "activation", "task", "patience", "predict", "image-size",
                          "target", "ignore", "categorical", "missing", "header"});
}

/// So that a shell would read it as one word, and as it is.
std::string shell_word(std::string_view word) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("%+,-./:=@_").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return std::string(word);
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? std::string(R"('\'')") : std::string(1, c);
  return quoted + "'";
}

void read_file_flags(const FlagValues& values, Flags& flags) {
  values.require("init", {"predict", "evaluate", "prompt", "generate"});
  values.require("predict", {"probabilities"});
  values.require("out", {"resume"});
  flags.min_world_size =
      static_cast<int>(values.whole_if_given("min-world-size", 1, 1'000'000).value_or(0));
  if (flags.min_world_size == 0) values.require("out", {"checkpoint-every", "max-restarts"});
  flags.init = values.path("init");
  flags.predict = values.path("predict");
  flags.evaluate = values.path("evaluate");
  flags.probabilities = values.is_on("probabilities");
  flags.run.folder = values.path("out");
  if (values.has("checkpoint-every"))
    flags.run.checkpoint_every = values.whole("checkpoint-every", 1, most_count);
  flags.max_restarts = values.whole<int>("max-restarts", 0, 1'000'000);
  flags.run.resume = values.is_on("resume");
  flags.run.trace = values.is_on("trace");
  flags.json = values.is_on("json");
}

ShapeFlags read_shape_flags(const FlagValues& values) {
  ShapeFlags shape{.layers = values.whole_if_given("layers", 1, 1000),
                   .heads = values.whole_if_given("heads", 1, 1'000'000),
                   .width = values.whole_if_given("width", 1, 1'000'000),
                   .context = values.whole_if_given("context", 1, 1'000'000)};
  if (values.has("hidden")) shape.hidden = values.widths("hidden");
  if (values.has("channels")) shape.channels = values.widths("channels");
  if (shape.channels && shape.channels->empty()) values.refuse("channels", "at least one number");
  if (values.has("activation"))
    shape.activation =
        values.choice("activation", {nn::activations.begin(), nn::activations.end()});
  if (values.has("dropout")) shape.dropout = static_cast<float>(values.fraction("dropout"));
  return shape;
}

void read_generation_flags(const FlagValues& values, Flags& flags) {
  if (!values.has("prompt") && !values.has("generate")) {
    if (values.has("temperature")) bad_input("--temperature needs --prompt or --generate");
    return;
  }
  if (values.has("prompt")) flags.prompt = values.text("prompt");
  std::erase(flags.prompt, '\r');  // A text that a model learns from has none either.
  flags.generate = {.count = values.whole("generate", 0, most_count),
                    .temperature = static_cast<float>(values.not_negative("temperature")),
                    .seed = flags.training.seed};
}

}  // namespace

Flags parse_flags(int argc, const char* const* argv) {
  cxxopts::Options options = describe_flags();
  const FlagValues values(options, argc, argv);
  if (values.has("version")) return {.help = describe_build()};
  if (values.has("help"))
    return {.help =
                options.help({"Job", "Data", "Model", "Optimisation", "Run", "Output"}) + examples};
  const std::optional<std::string> model = model_of(values);
  Flags flags{
      .device = values.device(), .model = model.value_or("mlp"), .shape = read_shape_flags(values)};
  read_file_flags(values, flags);
  if (model) refuse_other_models_flags(values, *model);
  read_recipe(values, flags);
  read_data_flags(values, flags.data);
  if (values.has("text-field")) flags.text_field = values.text("text-field");
  read_generation_flags(values, flags);
  if (!flags.trains()) refuse_training_flags(values, flags, options);
  if (flags.trains() && flags.model != "mlp" && flags.data.path.empty()) {
    bad_input("a {} needs --data, with {} to learn from", flags.model,
              flags.model == "cnn" ? "images" : "a text");
  }
  flags.data.as_images = flags.model == "cnn";
  flags.data.seed = flags.training.seed;
  for (int i = 0; i < argc; ++i) flags.command_line += (i == 0 ? "" : " ") + shell_word(argv[i]);
  flags.warnings = values.repeats({"ignore", "categorical"});
  return flags;
}

}  // namespace lockstep::program

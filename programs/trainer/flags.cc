#include "programs/trainer/flags.h"

#include <limits>

#include <lockstep/comm/version.h>

#include "programs/common/flag_values.h"

namespace lockstep::program {
namespace {

constexpr std::int64_t most_count = 1'000'000'000;
constexpr std::int64_t most_micro_batches = 4096;

constexpr const char* examples = R"(
Examples:
  trainer --world-size 4
  trainer --world-size 4 --backend nccl
  trainer --world-size 4 --data /usr/share/datasets/fashion-mnist --optimizer adamw --epochs 15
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
      job_options("trainer", "Trains a multi-layer perceptron on several ranks, in lockstep.");
  // clang-format off
  options.add_options("Data")
      ("data", "A CSV, TSV or .npz file, or a folder of .npy or IDX files (default: generated spirals)",
       text(), "PATH")
      ("test-data", "The same, to test on (default: that of --data, or a seeded tenth of it)", text(), "PATH")
      ("task", "classification or regression (default: inferred from the target)", text(), "NAME")
      ("target", "The column to predict, by name or position from 1 (default: one called target, label, "
                 "class or y, else the last)", text(), "COLUMN")
      ("ignore", "Columns to leave out", text(), "A,B")
      ("categorical", "Columns to one-hot encode whatever they hold", text(), "A,B")
      ("missing", "What to do with empty cells: refuse, fill, or drop their rows (default: refuse)", text(), "HOW")
      ("header", "Whether the first row names the columns: yes or no (default: inferred)", text(), "WORD");
  options.add_options("Model")
      ("hidden", "Widths of the hidden layers, or none", text_or("256,128"), "N,N")
      ("activation", "relu, gelu, tanh or sigmoid", text_or("relu"), "NAME")
      ("dropout", "Chance of dropping each hidden unit in training", text_or("0"), "P")
      ("init", "Start from this model.safetensors, or from Linear layers that PyTorch saved", text(), "FILE")
      ("predict", "Do not train, but print the predictions of --init for these samples, as CSV; - is standard input", text(), "PATH")
      ("probabilities", "With --predict, add a column for each class's probability")
      ("evaluate", "Do not train, but print how --init scores on these samples", text(), "PATH");
  options.add_options("Optimisation")
      ("optimizer", "sgd or adamw", text_or("sgd"), "NAME")
      ("lr", "Learning rate (default: 0.05 for sgd, 0.001 for adamw)", text(), "X")
      ("momentum", "For sgd", text_or("0.9"), "X")
      ("weight-decay", "Pull of weights toward 0 (default: 0 for sgd, 0.01 for adamw)", text(), "X")
      ("schedule", "constant or cosine, over all epochs", text_or("constant"), "NAME")
      ("warmup-steps", "Steps over which the learning rate first rises", text_or("0"), "N")
      ("clip-norm", "Scale the summed gradient down to at most this norm", text(), "X");
  options.add_options("Run")
      ("sync", fmt::format("How gradients are summed: {}", fmt::join(sync_strategies(), ", ")),
       text_or("master-worker"), "NAME")
      ("sum-order", "fixed, for the same bits at any world size; or any, the backend's own, for large jobs",
       text_or("fixed"), "NAME")
      ("batch-size", "Samples in a step, over all ranks", text_or("256"), "N")
      ("micro-batches", "Pieces that each batch is cut into, whatever the world size; ranks beyond "
                        "this number idle (default: 8, or one a rank under --sum-order any)", text(), "N")
      ("epochs", "Passes over the training data (default: 5, but a small data set trains until it "
                 "stops improving)", text(), "N")
      ("patience", "Set a tenth of the training data aside, stop when its loss has not improved for this "
                   "many epochs, and keep the best model", text(), "N")
      ("steps", "Stop after this many steps; the schedule still spans --epochs", text(), "N")
      ("verify", "Check each step's synced gradient against one that every rank computes alone")
      ("seed", "For initial weights, shuffling and dropout", text_or("0"), "N");
  options.add_options("Output")
      ("out", "A folder for the model, checkpoints, metrics and report", text(), "DIR")
      ("checkpoint-every", "Also save every N steps, and not only after each epoch", text(), "N")
      ("resume", "Go on from the newest checkpoint in --out; give the run's other flags again")
      ("max-restarts", "Resume by itself this many times when a rank dies", text_or("0"), "N")
      ("trace", "Write trace.json for Perfetto, in --out or else here")
      ("json", "Print the result as one line of JSON");
  // clang-format on
  return options;
}

void read_data_flags(const FlagValues& values, DataRequest& data) {
  if (!values.has("predict") && !values.has("evaluate"))
    values.require("data",
                   {"test-data", "task", "target", "ignore", "categorical", "missing", "header"});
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

/// --predict and --evaluate take no flag that only training uses. They can use --seed, with --data.
void refuse_training_flags(const FlagValues& values, const cxxopts::Options& options) {
  const bool predicts = values.has("predict");
  if (predicts && values.has("evaluate"))
    bad_input("give either --predict or --evaluate, not both");
  for (const char* group : {"Output", "Run", "Optimisation"}) {
    for (const cxxopts::HelpOptionDetails& option : options.group_help(group).options) {
      const std::string& flag = option.l.front();
      if (values.has(flag) && flag != "seed" && (flag != "json" || predicts))
        bad_input("--{} is for training; {}", flag,
                  predicts ? "--predict prints CSV" : "--evaluate only scores a model");
    }
  }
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
  values.require("init", {"predict", "evaluate"});
  values.require("predict", {"probabilities"});
  values.require("out", {"checkpoint-every", "resume", "max-restarts"});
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

Flags read_flags(const FlagValues& values) {
  Flags flags{.device = values.device()};
  if (values.has("hidden")) flags.hidden = values.widths("hidden");
  if (values.has("activation"))
    flags.activation = values.choice("activation", {activations.begin(), activations.end()});
  if (values.has("dropout")) flags.dropout = static_cast<float>(values.fraction("dropout"));

  flags.optimizer = values.choice("optimizer", {"sgd", "adamw"});
  const bool sgd = flags.optimizer == "sgd";
  if (!sgd && values.has("momentum")) bad_input("--momentum is for --optimizer sgd, not adamw");
  flags.momentum = values.fraction("momentum");
  flags.weight_decay = sgd ? 0 : nn::AdamWOptions{}.weight_decay;
  if (values.has("weight-decay")) flags.weight_decay = values.not_negative("weight-decay");

  TrainerOptions& training = flags.training;
  training.learning_rate.peak = sgd ? 0.05 : 0.001;
  if (values.has("lr")) training.learning_rate.peak = values.positive("lr");
  if (values.choice("schedule", {"constant", "cosine"}) == "cosine") {
    training.learning_rate.decay = nn::Schedule::Decay::cosine;
  }
  training.learning_rate.warmup_steps = values.whole("warmup-steps", 0, most_count);
  if (values.has("clip-norm"))
    training.clip_norm = static_cast<float>(values.positive("clip-norm"));
  training.batch_size = values.whole("batch-size", 1, most_count);
  if (values.has("micro-batches"))
    training.micro_batches = values.whole<int>("micro-batches", 1, most_micro_batches);
  flags.has_batch_size = values.has("batch-size");
  flags.has_rate = values.has("lr");
  flags.has_epochs = values.has("epochs");
  training.epochs = flags.has_epochs ? values.whole("epochs", 1, most_count) : 5;
  if (values.has("patience")) training.patience = values.whole("patience", 1, most_count);
  if (values.has("steps")) training.max_steps = values.whole("steps", 1, most_count);
  training.seed = values.whole<std::uint64_t>("seed", 0, std::numeric_limits<std::uint64_t>::max());
  training.verify = values.is_on("verify");
  training.sync = values.choice("sync", sync_strategies());
  if (values.choice("sum-order", {"fixed", "any"}) == "any") training.sum_order = SumOrder::any;
  return flags;
}

}  // namespace

Flags parse_flags(int argc, const char* const* argv) {
  cxxopts::Options options = describe_flags();
  const FlagValues values(options, argc, argv);
  if (values.has("version")) return {.help = describe_build()};
  if (values.has("help"))
    return {.help =
                options.help({"Job", "Data", "Model", "Optimisation", "Run", "Output"}) + examples};
  Flags flags = read_flags(values);
  read_data_flags(values, flags.data);
  read_file_flags(values, flags);
  if (!flags.trains()) refuse_training_flags(values, options);
  flags.data.seed = flags.training.seed;
  for (int i = 0; i < argc; ++i) flags.command_line += (i == 0 ? "" : " ") + shell_word(argv[i]);
  flags.warnings = values.repeats({"ignore", "categorical"});
  return flags;
}

}  // namespace lockstep::program

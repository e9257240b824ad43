// How each model is trained where no flag says otherwise, and the flags that do.
#include <limits>

#include "programs/common/flag_values.h"
#include "programs/trainer/flags.h"

namespace lockstep::program {
namespace {

struct Recipe {
  std::string optimizer = "sgd";
  double adamw_rate = 0.001;
  double adamw_decay = 0.01;
  double beta2 = 0.999;
  std::string schedule = "constant";
  double final_rate_divisor = 0;  ///< With 0, the cosine falls to 0.
  std::optional<float> clip_norm;
  std::int64_t batch_size = 256;
  std::int64_t epochs = 5;
  std::optional<std::int64_t> total_steps;
  std::string sync = "master-worker";
};

Recipe recipe_for(const Flags& flags) {
  if (flags.model == "mlp") return {};
  if (flags.model == "cnn") {
    return {.optimizer = "adamw",
            .adamw_rate = 0.003,
            .schedule = "cosine",
            .batch_size = 128,
            .epochs = 8,
            .sync = "sharded"};
  }
  // The rate that suits a new model would make a trained one forget.
  return {.optimizer = "adamw",
          .adamw_rate = flags.init ? 0.0001 : 0.001,
          .adamw_decay = 0.1,
          .beta2 = 0.99,
          .schedule = "cosine",
          .final_rate_divisor = 10,
          .clip_norm = 1,
          .batch_size = 12,
          .total_steps = 2000,
          .sync = "sharded"};
}

void read_optimizer(const FlagValues& values, const Recipe& recipe, Flags& flags) {
  flags.optimizer =
      values.has("optimizer") ? values.choice("optimizer", {"sgd", "adamw"}) : recipe.optimizer;
  const bool sgd = flags.optimizer == "sgd";
  if (!sgd && values.has("momentum")) bad_input("--momentum is for --optimizer sgd, not adamw");
  if (sgd && values.has("beta2")) bad_input("--beta2 is for --optimizer adamw, not sgd");
  flags.momentum = values.fraction("momentum");
  flags.beta2 = values.has("beta2") ? values.fraction("beta2") : recipe.beta2;
  flags.weight_decay = sgd ? 0 : recipe.adamw_decay;
  if (values.has("weight-decay")) flags.weight_decay = values.not_negative("weight-decay");

  nn::Schedule& rate = flags.training.learning_rate;
  flags.has_rate = values.has("lr");
  rate.peak = flags.has_rate ? values.positive("lr") : sgd ? 0.05 : recipe.adamw_rate;
  if ((values.has("schedule") ? values.choice("schedule", {"constant", "cosine"})
                              : recipe.schedule) == "cosine") {
    rate.decay = nn::Schedule::Decay::cosine;
    if (recipe.final_rate_divisor > 0) rate.floor = rate.peak / recipe.final_rate_divisor;
    if (values.has("final-lr")) rate.floor = values.not_negative("final-lr");
    if (rate.floor > rate.peak)
      values.refuse("final-lr", fmt::format("at most --lr, {}", rate.peak));
  } else if (values.has("final-lr")) {
    bad_input("--final-lr is for --schedule cosine");
  }
  flags.has_warmup = values.has("warmup-steps");
  if (flags.has_warmup) rate.warmup_steps = values.whole("warmup-steps", 0, most_count);

  flags.has_clip_norm = values.has("clip-norm");
  if (!flags.has_clip_norm) {
    flags.training.clip_norm = recipe.clip_norm;
  } else if (values.text("clip-norm") != "none") {
    flags.training.clip_norm = static_cast<float>(values.positive("clip-norm"));
  }
}

void read_length(const FlagValues& values, const Recipe& recipe, Flags& flags) {
  const auto count = [&](const char* flag) { return values.whole_if_given(flag, 1, most_count); };
  if (values.has("epochs") && values.has("total-steps"))
    bad_input("give either --epochs or --total-steps, not both");
  TrainerOptions& training = flags.training;
  flags.has_length = values.has("epochs") || values.has("total-steps");
  training.epochs = count("epochs").value_or(recipe.epochs);
  training.total_steps = flags.has_length ? count("total-steps") : recipe.total_steps;
  training.patience = count("patience");
  training.max_steps = count("steps");
  flags.has_batch_size = values.has("batch-size");
  training.batch_size = count("batch-size").value_or(recipe.batch_size);
}

}  // namespace

void read_recipe(const FlagValues& values, Flags& flags) {
  const Recipe recipe = recipe_for(flags);
  read_optimizer(values, recipe, flags);
  read_length(values, recipe, flags);
  TrainerOptions& training = flags.training;
  if (values.has("micro-batches"))
    training.micro_batches = values.whole<int>("micro-batches", 1, 4096);
  training.seed = values.whole<std::uint64_t>("seed", 0, std::numeric_limits<std::uint64_t>::max());
  training.verify = values.is_on("verify");
  training.sync = recipe.sync;
  // A sharded rank that is lost takes its part of the optimiser's state along.
  if (flags.min_world_size > 0 && training.sync == "sharded") training.sync = "all-reduce";
  if (values.has("sync")) training.sync = values.choice("sync", sync_strategies());
  if (values.choice("sum-order", {"fixed", "any"}) == "any") training.sum_order = SumOrder::any;
}

}  // namespace lockstep::program

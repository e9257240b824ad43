// How long to train when no flag says.
#include <algorithm>

#include "programs/trainer/commands.h"

namespace lockstep::program {
namespace {

// From here on, the default five epochs are about 400 steps or more.
constexpr std::int64_t least_large_size = 20'000;

// With fewer samples than this, a tenth of them is too few to judge by. One wrong class among a few
// would end the run at once, whereas the error of a regression changes smoothly.
std::int64_t least_size_to_judge(const Preprocessing& how) { return how.classifies() ? 50 : 20; }

std::int64_t divide_rounding_up(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }

}  // namespace

bool choose_length(Flags& flags, const PreparedData& data) {
  const std::int64_t samples = data.train.size();
  TrainerOptions& options = flags.training;
  const bool is_small = flags.has("--data") && samples < least_large_size;
  if (flags.has_length() || !flags.family->chooses_length ||
      !(options.patience || (is_small && !options.max_steps)))
    return false;

  const bool judges = options.patience || samples >= least_size_to_judge(data.preprocessing);
  const std::int64_t trained_on = samples - (judges ? samples / 10 : 0);
  // Make the batches equally large. A short last one would shake the model just before its
  // validation loss is measured.
  if (!flags.has("--batch-size") && is_small)
    options.batch_size =
        divide_rounding_up(trained_on, divide_rounding_up(trained_on, options.batch_size));
  const std::int64_t epoch_length = divide_rounding_up(trained_on, options.batch_size);
  options.epochs = 200;
  // Many columns that move together make the default rate diverge, given that many steps.
  if (is_small && !flags.has("--clip-norm") && flags.optimizer == "sgd" && !flags.has("--lr"))
    options.clip_norm = 1;
  if (judges && !options.patience)
    options.patience = std::clamp<std::int64_t>(200 / epoch_length, 10, 50);
  return true;
}

std::string describe_length(const Trainer& trainer, std::int64_t samples, bool is_chosen) {
  const TrainerOptions& options = trainer.options();
  const std::string plan =
      fmt::format("{}training for {}{} epochs in batches of {}{}",
                  is_chosen ? "no --epochs was given, so " : "", options.patience ? "up to " : "",
                  options.epochs, options.batch_size,
                  options.clip_norm ? fmt::format(" with --clip-norm {}", *options.clip_norm) : "");
  if (!options.patience)
    return plan + "; there are too few samples to set any aside and stop early";
  return fmt::format(
      "{}, until the loss on {} samples that are set aside has not improved for {} epochs", plan,
      fmt::group_digits(samples - trainer.data().size()), *options.patience);
}

}  // namespace lockstep::program

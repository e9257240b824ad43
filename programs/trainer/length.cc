// How long to train when no flag says.
#include <algorithm>

#include "programs/common/input.h"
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

bool choose_length(Flags& flags, const PreparedData& data, const Settings& resumed) {
  const std::int64_t samples = data.train.size();
  TrainerOptions& options = flags.training;
  if (!resumed.empty()) {
    if (!resumed.contains(chosen_length)) return false;
    const auto saved = [&](const char* flag) {
      return resumed.contains(flag) ? number_in<std::int64_t>(resumed.at(flag)) : std::nullopt;
    };
    if (!flags.has_length) options.epochs = saved("--epochs").value_or(options.epochs);
    if (!flags.has_batch_size)
      options.batch_size = saved("--batch-size").value_or(options.batch_size);
    if (!options.patience) options.patience = saved("--patience");
    if (!flags.has_clip_norm && resumed.contains("--clip-norm"))
      options.clip_norm = number_in<float>(resumed.at("--clip-norm"));
    return true;
  }
  const bool is_small = !flags.data.path.empty() && samples < least_large_size;
  if (flags.has_length || flags.model != "mlp" ||
      !(options.patience || (is_small && !options.max_steps)))
    return false;

  const bool judges = options.patience || samples >= least_size_to_judge(data.preprocessing);
  const std::int64_t trained_on = samples - (judges ? samples / 10 : 0);
  // Batches of equal size, since even a short last one would shake the model just before it is
  // judged.
  if (!flags.has_batch_size && is_small)
    options.batch_size =
        divide_rounding_up(trained_on, divide_rounding_up(trained_on, options.batch_size));
  const std::int64_t epoch_length = divide_rounding_up(trained_on, options.batch_size);
  options.epochs = 200;
  // Many columns that move together make the default rate diverge, given that many steps.
  if (is_small && !flags.has_clip_norm && flags.optimizer == "sgd" && !flags.has_rate)
    options.clip_norm = 1;
  if (judges && !options.patience)
    options.patience = std::clamp<std::int64_t>(200 / epoch_length, 10, 50);
  return true;
}

}  // namespace lockstep::program

#include "trainers/program/announce.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "trainers/data/categories.h"
#include "trainers/data/encoding.h"
#include "trainers/program/progress_display.h"

namespace lockstep::program {
namespace {

using detail::Field;
using detail::Schema;

std::string describe_target(const Schema& schema) {
  const std::string target = schema.fields.empty() ? "" : " of " + detail::quote(schema.target);
  if (schema.target_scalings.size() > 1)
    return fmt::format("regression of {} values", schema.outputs);
  if (!schema.classifies())
    return fmt::format("regression{}, mean {:.4g}", target, schema.target_scalings.front().mean);
  return fmt::format("classification{} into {} classes: {}", target, schema.labels.size(),
                     detail::list_some(schema.labels, 4));
}

std::string describe_inputs(const Schema& schema) {
  if (!schema.fields.empty()) {
    const auto count = [&](Field::Role role) {
      return std::ranges::count(schema.fields, role, &Field::role);
    };
    return fmt::format("columns: {} standardised, {} one-hot, {} left out",
                       count(Field::Role::number), count(Field::Role::category),
                       count(Field::Role::ignored));
  }
  const detail::Scaling& first = schema.scalings.front();
  if (schema.scalings.size() > 1 || first.mean != 0) return "inputs standardised";
  return first.scale == 1 ? "inputs taken as they are"
                          : fmt::format("inputs divided by {:g}", first.scale);
}

}  // namespace

std::vector<std::string> describe_run(const Group& world, const Flags& flags,
                                      const Architecture& architecture, std::int64_t weights,
                                      const detail::SharedData& data) {
  const bool is_generated = flags.data.path.empty();
  std::vector lines{fmt::format(
      "{} {} on {}, {}, {} sync{} | {} {}, {} weights | {}, {} train + {} test", world.size(),
      world.size() == 1 ? "rank" : "ranks", world.backend(), to_string(world.device()),
      flags.training.sync, flags.training.sum_order == SumOrder::any ? " in any order" : "",
      fmt::join(architecture.widths, "-"),
      architecture.widths.size() == 2 ? "linear" : architecture.activation, with_commas(weights),
      is_generated ? "spirals" : flags.data.path, with_commas(data.train.size()),
      with_commas(data.test.size()))};
  if (!is_generated)
    lines.push_back(describe_target(data.schema) + " | " + describe_inputs(data.schema));
  if (!data.schema.fields.empty() && !flags.data.target && !flags.init)
    lines.back() += " | no --target was given";
  return lines;
}

detail::Notes find_waste(int ranks, const Trainer& trainer, const TrainerOptions& options,
                         std::int64_t samples) {
  detail::Notes notes;
  if (ranks > options.batch_size) {
    notes.push_back(
        fmt::format("a batch of {} leaves some of the {} ranks idle; raise --batch-size",
                    options.batch_size, ranks));
  } else if (ranks > trainer.sync().micro_batches()) {
    notes.push_back(
        fmt::format("only {0} of {1} ranks will have work; set --micro-batches {1} to use them all",
                    trainer.sync().micro_batches(), ranks));
  }
  // Its mean gradient is noisy, yet moves the weights as far as any, and the run ends on it.
  const auto last_batch = [&](std::int64_t size) { return ((samples - 1) % size) + 1; };
  if (samples > options.batch_size && 8 * last_batch(options.batch_size) < options.batch_size) {
    std::int64_t better = options.batch_size;
    while (2 * last_batch(better) < better) ++better;
    notes.push_back(
        fmt::format("each epoch ends with a step on a batch of only {}, which can undo much of its "
                    "progress; --batch-size {} avoids that",
                    last_batch(options.batch_size), better));
  }
  const std::int64_t steps = options.epochs * trainer.steps_per_epoch();
  if (options.learning_rate.warmup_steps > steps) {
    notes.push_back(fmt::format("--warmup-steps {} outlasts the {} steps of all epochs",
                                options.learning_rate.warmup_steps, steps));
  }
  return notes;
}

}  // namespace lockstep::program

#include "trainers/program/run_keeper.h"

#include <algorithm>

#include <fmt/format.h>

#include "comm/phase.h"

namespace lockstep::program {

RunKeeper::RunKeeper(const Group& world, Trainer& trainer, Recipe recipe,
                     std::int64_t checkpoint_every, RunFolder* folder, ProgressDisplay* display)
    : world_(world),
      trainer_(trainer),
      recipe_(std::move(recipe)),
      checkpoint_every_(checkpoint_every),
      folder_(folder),
      display_(display),
      stop_signal_(world) {
  if (folder != nullptr) log_.emplace(folder->path(), trainer.progress().steps);
}

void RunKeeper::after_step(const Progress& progress) {
  if (display_ != nullptr) display_->after_step(progress);
  // Until the first loss has come back from a GPU, there is none.
  const bool logs =
      progress.steps % std::clamp<std::int64_t>(trainer_.steps_per_epoch() / 20, 1, 100) == 0 &&
      progress.batch_loss != 0;
  if (log_ && logs)
    log_->add(progress.steps, progress.epoch, {{"batch_loss", progress.batch_loss}});

  // At an epoch's end, saving waits for the evaluation.
  if (progress.steps % trainer_.steps_per_epoch() == 0 || progress.steps == progress.total_steps)
    return;
  const bool stops = stop_signal_.poll() != 0;
  if (stops || (checkpoint_every_ != 0 && progress.steps % checkpoint_every_ == 0)) save();
  if (stops) stop(progress);
}

void RunKeeper::after_epoch(const Progress& progress) {
  if (display_ != nullptr) display_->after_epoch(progress);
  if (log_ && display_ != nullptr)
    log_->add(progress.steps, progress.epoch, display_->figures_of_last_epoch());
  save();
  if (progress.steps < progress.total_steps && stop_signal_.poll() != 0) stop(progress);
}

void RunKeeper::save() {
  const detail::Phase phase("checkpoint");
  const TrainerState state = trainer_.state();
  if (folder_ != nullptr) folder_->add_checkpoint(state, recipe_);
}

void RunKeeper::stop(const Progress& progress) {
  world_.barrier();  // Nobody says so before it is on the disk.
  stop_signal_.stop(fmt::format("Step {} of {} is saved; add --resume to go on", progress.steps,
                                progress.total_steps));
}

}  // namespace lockstep::program

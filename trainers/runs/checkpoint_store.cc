#include "trainers/runs/checkpoint_store.h"

#include <algorithm>

#include <lockstep/comm/carryover.h>
#include <lockstep/comm/job.h>

#include "base/errors.h"
#include "base/trace/recorder.h"
#include "trainers/agreement.h"

namespace lockstep::detail {
namespace {

/// After a regrouping the body is called again from its start, and it may hold several runs. So
/// they are numbered in the order in which it makes them.
struct KeptRuns {
  int job = 0;
  int made_in_job = 0;
  std::map<int, KeptRun> runs;
};

KeptRun* next_kept_run(const Group& group) {
  Carryover* const carryover = Carryover::of(group);
  if (carryover == nullptr) return nullptr;
  auto& kept = std::any_cast<KeptRuns&>(
      carryover->values.try_emplace("lockstep::TrainingRun", KeptRuns{}).first->second);
  if (std::exchange(kept.job, restarts_so_far()) != restarts_so_far()) kept.made_in_job = 0;
  KeptRun& run = kept.runs[++kept.made_in_job];
  run.previous = &kept.runs[kept.made_in_job - 1];
  return &run;
}

/// A file that owns its bytes.
std::shared_ptr<const Safetensors> file_in_memory(std::string contents) {
  const auto bytes = std::make_shared<const std::string>(std::move(contents));
  return {new Safetensors("the state in memory", *bytes),
          [bytes](const Safetensors* file) { delete file; }};
}

}  // namespace

CheckpointStore::CheckpointStore(Group group, const TrainingRunOptions& options)
    : group_(std::move(group)),
      path_(options.folder),
      save_every_(options.checkpoint_every),
      resumes_(options.resume),
      kept_(next_kept_run(group_)) {
  if (save_every_ < 0) bad_argument("checkpoint_every cannot be negative");
  if (!path_ && (resumes_ || (save_every_ > 0 && kept_ == nullptr)))
    bad_argument("a TrainingRun needs a folder to save to, or to resume from");
  // If ranks were lost before the run began, a run in the folder is somebody else's, and is not
  // resumed. A restart resumes in any case, since no process that began the run may be left.
  bool had_begun = false;
  bool was_restarted = path_ && restarts_so_far() > 0;
  if (kept_ != nullptr) {
    had_begun = !ranks_where(group_, kept_->has_begun).empty();
    was_restarted = !ranks_where(group_, Carryover::of(group_)->is_replacement).empty();
  }
  resumes_ = resumes_ || had_begun || was_restarted;
  if (path_ && group_.rank() == 0) folder_.emplace(*path_, job_, resumes_, had_begun);
  check_agreement(group_,
                  {{"option TrainingRunOptions::folder", path_ ? "a folder" : "none"},
                   {"option TrainingRunOptions::resume", resumes_ ? "it on" : "it off"},
                   {"option TrainingRunOptions::checkpoint_every", std::to_string(save_every_)}},
                  "Give every rank the same data and settings.");
  if (path_) group_.broadcast(job_, 0);
  if (resumes_) find_newest();
  if (kept_ != nullptr) kept_->has_begun = true;
}

void CheckpointStore::find_newest() {
  // Its holder parses a file first, since only that one can name it in a complaint.
  const auto steps_of = [](const std::shared_ptr<const Safetensors>& file) {
    return file ? std::max<std::int64_t>(parse_checkpoint(*file).position.steps, 0) : -1;
  };
  std::shared_ptr<const Safetensors> file = folder_ ? folder_->newest_checkpoint() : nullptr;
  if (kept_ != nullptr && steps_of(kept_->checkpoint) > steps_of(file)) file = kept_->checkpoint;
  std::vector<std::int64_t> steps(group_.size());
  group_.all_gather(steps_of(file), steps);
  const auto holder = static_cast<int>(std::ranges::max_element(steps) - steps.begin());
  if (steps[holder] < 0) return;
  if (group_.rank() != holder) file = nullptr;

  std::string header = file ? safetensors_header({}, file->metadata()) : "";
  std::int64_t length = std::ssize(header);
  group_.broadcast(length, holder);
  header.resize(length);
  group_.broadcast(header, holder);
  newest_ = parse_checkpoint({"the checkpoint", header});
  newest_.holder = holder;
  newest_.file = file;
}

bool CheckpointStore::has_lost_folder() const {
  return kept_ != nullptr && folder_ && folder_->was_taken_over();
}

std::int64_t CheckpointStore::steps_reached() const {
  if (kept_ == nullptr) return 0;
  std::int64_t steps = kept_->steps_reached;
  group_.all_reduce(steps, ReduceOp::max);
  return steps;
}

Warnings CheckpointStore::restore(Trainer& trainer, Recipe recipe) {
  trainer_ = &trainer;
  recipe_ = std::move(recipe);
  // A sharded member has only a part of the state, so it cannot wait for a failure to keep it.
  const bool saves_in_memory = kept_ != nullptr && trainer.options().sync == "sharded";
  Warnings warnings;
  if (newest_.holder >= 0) {
    warnings = compare_for_resume(trainer, newest_.recipe, recipe_, only_writes_first_model(),
                                  path_.value_or(""));
    restore_checkpoint(group_, trainer, newest_);
    newest_.file = nullptr;
    if (kept_ != nullptr && !saves_in_memory)
      kept_->checkpoint = nullptr;  // The trainer has it now.
  }
  // The previous run's state is dropped, or else a body with many runs would fill the memory.
  if (kept_ != nullptr) {
    kept_->previous->checkpoint = nullptr;
    kept_->previous->steps_reached = 0;
  }
  if (path_ || saves_in_memory) clock_.emplace(group_);
  return warnings;
}

bool CheckpointStore::only_writes_first_model() const {
  if (trainer_->progress().total_steps >= newest_.position.steps) return false;
  std::error_code ignored;
  const bool has_no_model = folder_ && !exists(folder_->path() / "model.safetensors", ignored);
  return !ranks_where(group_, has_no_model).empty();
}

void CheckpointStore::save_if_due(bool ends_epoch, bool run_stops) {
  if (!clock_) return;
  const bool is_asked_for = save_every_ != 0 && trainer_->progress().steps % save_every_ == 0;
  if (run_stops || is_asked_for || clock_->is_due(ends_epoch)) clock_->time([&] { save(); });
}

void CheckpointStore::save() {
  const Phase phase("checkpoint");
  const StateInPlace state = trainer_->state_in_place();
  if (!path_) {
    kept_->checkpoint = file_in_memory(checkpoint_bytes(&group_, state, recipe_));
    return;
  }
  save_checkpoint(&group_, state, recipe_, checkpoint_path(*path_, state.position.steps));
  if (folder_ && !has_lost_folder()) folder_->remove_checkpoints_before(state.position.steps);
}

void CheckpointStore::keep_in_memory() const {
  if (kept_ == nullptr) return;
  kept_->steps_reached = trainer_->progress().steps;
  // A member that has no whole state makes do with the last `save`.
  if (const std::optional<StateInPlace> state = trainer_->state_after_failure())
    kept_->checkpoint = file_in_memory(checkpoint_bytes(nullptr, *state, recipe_));
}

bool CheckpointStore::save_after(const Error& cause) const {
  const bool regroups = leave_to_regroup(group_, cause);
  // Even before a regrouping, since anything may end the job until the state is restored.
  const bool wrote_file = rescue(cause);
  if (regroups) keep_in_memory();
  return wrote_file;
}

bool CheckpointStore::rescue(const Error& cause) const try {
  if (!path_ || trainer_->progress().steps == 0 || has_lost_folder() ||
      cause.kind() == ErrorKind::diverged || cause.kind() == ErrorKind::mismatch)
    return false;
  // On another host the path may lead to another run, and ranks that have gone on without this one
  // have taken the folder over. If rank 0 is lost with its disk, a new folder is better than none.
  const std::string owner = folder_ ? job_ : job_in(*path_);
  const bool lost_rank_0 = std::ranges::count(cause.ranks(), group_.world_rank(0)) > 0;
  if (owner.empty() ? !lost_rank_0 : owner != job_) return false;
  const std::optional<StateInPlace> state = trainer_->state_after_failure();
  return state && save_in_turn(*state, recipe_, *path_);
} catch (const std::exception& error) {
  if (cause.kind() != ErrorKind::storage)  // Or else the job's report says the same.
    print_warning(fmt::format("the last steps could not be saved: {}", error.what()));
  return false;
}

}  // namespace lockstep::detail

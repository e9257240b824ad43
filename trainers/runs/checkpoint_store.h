#pragma once

#include <algorithm>
#include <array>

#include <lockstep/comm/carryover.h>
#include <lockstep/comm/job.h>
#include <lockstep/trainers/training_run.h>

#include "base/errors.h"
#include "base/os/process.h"
#include "base/trace/recorder.h"
#include "trainers/checks.h"
#include "trainers/runs/run_folder.h"

namespace lockstep::detail {

/// Says when a run is due for a checkpoint: after each epoch, and once a minute, as far as that
/// leaves nearly all of the time to training. Saving is a collective and the members' clocks
/// differ, so they compare their readings, about once a second.
class SaveClock {
 public:
  using Now = std::function<Seconds()>;

  explicit SaveClock(
      Group group,
      Now now = [] { return Seconds(std::chrono::steady_clock::now().time_since_epoch()); })
      : group_(std::move(group)), now_(std::move(now)) {}

  /// A collective, to call once after each step. Returns the same on all members.
  bool is_due(bool ends_epoch) {
    if (++steps_since_look_ < steps_between_looks_ && !ends_epoch) return false;
    const Seconds now = now_();
    std::array readings{(now - std::exchange(last_look_, now)).count(), (now - last_save_).count(),
                        last_cost_.count(), total_cost_.count()};
    group_.all_reduce(readings, ReduceOp::max);
    const auto [since_look, since_save, last_cost, total_cost] = readings;
    const double steps = std::exchange(steps_since_look_, 0);
    steps_between_looks_ = std::min(steps / since_look, 2 * steps_between_looks_);

    const bool can_afford = since_save >= training_per_saving * last_cost;
    if (ends_epoch) return can_afford || total_cost < negligible_seconds;
    return can_afford && since_save >= seconds_between_saves;
  }

  /// Calls `save`, and notes how long it takes.
  void time(const std::function<void()>& save) {
    const Seconds start = now_();
    save();
    last_save_ = now_();
    last_cost_ = last_save_ - start;
    total_cost_ += last_cost_;
  }

 private:
  static constexpr double seconds_between_saves = 60;

  // A run trains for this many times as long as its last save took, so saving has 2.4% of the time.
  static constexpr double training_per_saving = 40;

  // Nobody minds this much saving in all, so a short run keeps the checkpoint of every epoch.
  static constexpr double negligible_seconds = 0.5;

  Group group_;
  Now now_;
  Seconds last_look_ = now_();
  Seconds last_save_ = last_look_;
  Seconds last_cost_{};
  Seconds total_cost_{};
  double steps_since_look_ = 0;
  double steps_between_looks_ = 1;
};

/// What a process keeps of a run from one job to the next, when ranks regroup.
struct KeptRun {
  bool has_begun = false;
  std::int64_t steps_reached = 0;  ///< This may be more than the checkpoint has.
  OpenFile checkpoint;
  KeptRun* previous = nullptr;  ///< The run that the body makes before this one.
};

/// After a regrouping the body is called again from its start, and it may hold several runs. So
/// they are numbered in the order in which it makes them.
struct KeptRuns {
  int job = 0;
  int made_in_job = 0;
  std::map<int, KeptRun> runs;
};

inline KeptRun* next_kept_run(const Group& group) {
  Carryover* const carryover = Carryover::of(group);
  if (carryover == nullptr) return nullptr;
  auto& kept = std::any_cast<KeptRuns&>(
      carryover->values.try_emplace("lockstep::TrainingRun", KeptRuns{}).first->second);
  if (std::exchange(kept.job, restarts_so_far()) != restarts_so_far()) kept.made_in_job = 0;
  KeptRun& run = kept.runs[++kept.made_in_job];
  run.previous = &kept.runs[kept.made_in_job - 1];
  return &run;
}

/// Keeps a run's checkpoints: in its folder, if it has one, and in each member's memory, if the job
/// may regroup. A run goes on from the newest of all.
class CheckpointStore {
 public:
  /// A collective. Takes the folder and, if the run resumes, finds the newest checkpoint.
  CheckpointStore(Group group, const TrainingRunOptions& options)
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

  bool resumes() const { return resumes_; }
  const Recipe& resumed() const { return newest_.recipe; }  ///< Empty if the run starts afresh.
  const Recipe& recipe() const { return recipe_; }

  /// Only rank 0 has it.
  const std::optional<RunFolder>& folder() const { return folder_; }

  /// Whether ranks that have gone on without this one have taken the folder over.
  bool has_lost_folder() const { return kept_ != nullptr && folder_ && folder_->was_taken_over(); }

  /// A collective. The step that an earlier job had reached, which no checkpoint may have.
  std::int64_t steps_reached() const {
    if (kept_ == nullptr) return 0;
    std::int64_t steps = kept_->steps_reached;
    group_.all_reduce(steps, ReduceOp::max);
    return steps;
  }

  /// A collective. Restores the newest checkpoint, if there is one, as far as `compare_for_resume`
  /// allows. The functions below then save this trainer, with this recipe.
  Warnings restore(Trainer& trainer, Recipe recipe) {
    trainer_ = &trainer;
    recipe_ = std::move(recipe);
    // A sharded member has only a part of the state, so it cannot wait for a failure to keep it.
    const bool saves_in_memory =
        kept_ != nullptr && (trainer.options().sync == "sharded" || trainer.model().is_divided());
    if (saves_in_memory && !path_ && trainer.model().is_divided()) make_nameless_file();
    Warnings warnings;
    if (newest_.holder >= 0) {
      warnings = compare_for_resume(trainer, newest_.recipe, recipe_, only_writes_first_model(),
                                    path_.value_or(""));
      restore_checkpoint(group_, trainer, newest_);
      newest_.file = nullptr;
    }
    if (kept_ != nullptr) {
      if (!saves_in_memory) kept_->checkpoint = nullptr;  // The trainer has it now.
      // The previous run's state is dropped, or else a body with many runs would fill the memory.
      kept_->previous->checkpoint = nullptr;
      kept_->previous->steps_reached = 0;
    }
    if (path_ || saves_in_memory) clock_.emplace(group_);
    return warnings;
  }

  /// A collective, to call once after each step.
  void save_if_due(bool ends_epoch, bool run_stops) {
    if (!clock_) return;
    const bool is_asked_for = save_every_ != 0 && trainer_->progress().steps % save_every_ == 0;
    if (run_stops || is_asked_for || clock_->is_due(ends_epoch)) clock_->time([&] { save(); });
  }

  /// Keeps the state for the next job, if ranks may regroup. It needs no collective.
  void keep_in_memory() const {
    if (kept_ == nullptr) return;
    kept_->steps_reached = trainer_->progress().steps;
    // A member that has no whole state makes do with the last `save`.
    if (const std::optional<StateInPlace> state = trainer_->state_after_failure())
      kept_->checkpoint = checkpoint_in_memory(*state, recipe_);
  }

  /// Saves what it can with no collective. Returns whether this process wrote a file.
  bool save_after(const Error& cause) const {
    const bool regroups = leave_to_regroup(group_, cause);
    // Even before a regrouping, since anything may end the job until the state is restored.
    const bool wrote_file = rescue(cause);
    if (regroups) keep_in_memory();
    return wrote_file;
  }

 private:
  void find_newest() {
    // Its holder parses a file first, since only that one can name it in a complaint.
    const auto steps_of = [](const OpenFile& file) {
      return file ? std::max<std::int64_t>(parse_checkpoint(*file).position.steps, 0) : -1;
    };
    OpenFile file = folder_ ? folder_->newest_checkpoint() : nullptr;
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

  bool only_writes_first_model() const {
    if (trainer_->progress().total_steps >= newest_.position.steps) return false;
    return !ranks_where(group_, folder_ && !is_there(folder_->path() / model_name)).empty();
  }

  void save() {
    const Phase phase("checkpoint");
    StateInPlace state = trainer_->state_in_place();
    if (!path_) {
      state.position.was_interrupted = true;  // A run goes on from memory only after a failure.
      // A model is divided because no member has room for it.
      kept_->checkpoint = trainer_->model().is_divided()
                              ? checkpoint_in_nameless_file(state, recipe_)
                              : checkpoint_in_memory(state, recipe_);
      return;
    }
    const std::int64_t steps = state.position.steps;
    save_checkpoint(state, recipe_, /*for_everyone=*/false,
                    folder_ ? std::optional(checkpoint_path(*path_, steps)) : std::nullopt);
    if (folder_ && !has_lost_folder()) folder_->remove_checkpoints_before(steps);
  }

  bool rescue(const Error& cause) const try {
    if (!path_ || trainer_->progress().steps == 0 || has_lost_folder() ||
        cause.kind() == ErrorKind::diverged || cause.kind() == ErrorKind::mismatch)
      return false;
    // The folder must still be this job's: on another host the path may lead to another run, and
    // ranks that have gone on without this one have taken the folder over. But if rank 0 is lost
    // with its disk, a new folder is better than none.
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

  Group group_;
  std::optional<std::filesystem::path> path_;
  std::int64_t save_every_;
  bool resumes_;
  std::string job_ = random_token();  ///< Rank 0's, by which the others recognise the folder.
  std::optional<RunFolder> folder_;
  KeptRun* kept_;                    ///< If the job may regroup.
  Checkpoint newest_{.holder = -1};  ///< It has no holder if there is none.

  Trainer* trainer_ = nullptr;
  Recipe recipe_;
  std::optional<SaveClock> clock_;  ///< If the run saves as it goes.
};

}  // namespace lockstep::detail

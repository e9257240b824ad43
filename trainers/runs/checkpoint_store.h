#pragma once

#include <lockstep/trainers/training_run.h>

#include "base/os/process.h"
#include "trainers/runs/run_folder.h"
#include "trainers/runs/save_clock.h"

namespace lockstep::detail {

/// What a process keeps of a run from one job to the next, when ranks regroup.
struct KeptRun {
  bool has_begun = false;
  std::int64_t steps_reached = 0;  ///< This may be more than the checkpoint has.
  std::shared_ptr<const Safetensors> checkpoint;
  KeptRun* previous = nullptr;  ///< The run that the body makes before this one.
};

/// Keeps a run's checkpoints: in its folder, if it has one, and in each member's memory, if the job
/// may regroup. A run goes on from the newest of all.
class CheckpointStore {
 public:
  /// A collective. Takes the folder and, if the run resumes, finds the newest checkpoint.
  CheckpointStore(Group group, const TrainingRunOptions& options);

  bool resumes() const { return resumes_; }
  const Recipe& resumed() const { return newest_.recipe; }  ///< Empty if the run starts afresh.
  const Recipe& recipe() const { return recipe_; }

  /// Only rank 0 has it.
  const std::optional<RunFolder>& folder() const { return folder_; }

  /// Whether ranks that have gone on without this one have taken the folder over.
  bool has_lost_folder() const;

  /// A collective. The step that an earlier job had reached, which no checkpoint may have.
  std::int64_t steps_reached() const;

  /// A collective. Restores the newest checkpoint, if there is one, as far as `compare_for_resume`
  /// allows. The functions below then save this trainer, with this recipe.
  Warnings restore(Trainer& trainer, Recipe recipe);

  /// A collective, to call once after each step.
  void save_if_due(bool ends_epoch, bool run_stops);

  /// Keeps the state for the next job, if ranks may regroup. It needs no collective.
  void keep_in_memory() const;

  /// Saves what it can with no collective. Returns whether this process wrote a file.
  bool save_after(const Error& cause) const;

 private:
  void find_newest();
  bool only_writes_first_model() const;
  void save();
  bool rescue(const Error& cause) const;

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

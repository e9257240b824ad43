#pragma once

#include <memory>

#include <lockstep/data/detail/safetensors.h>

namespace lockstep::detail {

/// What a process keeps of a TrainingRun from one job to the next, when ranks regroup: a checkpoint
/// in memory. The body is called again from its start and may hold several runs, so they are
/// numbered in the order in which the body makes them.
class KeptRun {
 public:
  /// For the next run in this job.
  KeptRun();

  /// Whether this process began this run in an earlier job. If so, the run's folder is ours.
  bool had_begun() const;
  void note_beginning() const;

  /// Null if there is none.
  std::shared_ptr<const Safetensors> checkpoint() const;

  /// How many steps the run had taken, which may be more than the checkpoint has.
  std::int64_t steps_reached() const;

  /// Empty `bytes` leave no checkpoint. These two do nothing once a later run has been kept.
  void keep(std::string bytes) const;
  void note_steps(std::int64_t steps) const;

 private:
  /// A process keeps only one run. This drops an earlier one, and says whether ours is now kept.
  bool replace_earlier_run() const;

  int number_;
};

}  // namespace lockstep::detail

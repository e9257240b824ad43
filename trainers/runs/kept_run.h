#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include <lockstep/data/detail/safetensors.h>

namespace lockstep::detail {

/// What a process keeps of a TrainingRun from one job to the next, when ranks regroup: a checkpoint
/// in memory. The body is called again from its start, so a run is known by how many came before
/// it.
class KeptRun {
 public:
  /// For the next run in this job. If too few ranks are left, the checkpoint goes into `folder`.
  explicit KeptRun(std::optional<std::filesystem::path> folder);

  /// Whether this process got that far in an earlier job, so that the run's folder was its job's.
  bool had_begun() const;
  void note_beginning() const;

  /// Null if there is none.
  std::shared_ptr<const Safetensors> checkpoint() const;

  /// How far the run had come, which may be beyond that.
  std::int64_t steps_reached() const;

  /// Empty `bytes` leave no checkpoint. These two do nothing once a later run has been kept.
  void keep(std::string bytes) const;
  void note_steps(std::int64_t steps) const;

 private:
  bool take_place() const;

  int number_;
  std::optional<std::filesystem::path> folder_;
};

}  // namespace lockstep::detail

#pragma once

#include "base/os/descriptor.h"
#include "base/os/paths.h"
#include "trainers/runs/checkpoint_file.h"

namespace lockstep::detail {

inline constexpr const char* model_name = "model.safetensors";

/// A run's folder, which only rank 0 needs to see. No other job can take it while this lives.
class RunFolder {
 public:
  /// Makes it if need be. Throws an Error of kind `input` if it holds a run, unless that is to be
  /// resumed. After a regrouping it `takes_over`, since a frozen rank may still hold the lock.
  /// `job` is a random name of fixed length, by which the job's other ranks recognise the folder.
  RunFolder(std::filesystem::path path, const std::string& job, bool resumes, bool takes_over);

  const std::filesystem::path& path() const { return path_; }

  bool was_taken_over() const;

  /// Throws if it has a file of one of these names with other bytes, which is then the user's own.
  void check_can_write(const std::map<std::string, std::string>& files) const;

  /// The newest checkpoint that is intact, with a warning for each that is not. Null if there is
  /// none yet. Throws if starting afresh would lose something.
  OpenFile newest_checkpoint();

  /// Call it once that checkpoint is saved. It keeps the one before too, and removes older ones.
  void remove_checkpoints_before(std::int64_t steps);

  /// Whether it has a report, and no model from an earlier step than that.
  bool has_report_of(std::int64_t steps) const;

 private:
  std::filesystem::path path_;
  Descriptor lock_;
  std::optional<std::int64_t> last_intact_;
};

/// The job that took the folder last, or "" if there is none.
std::string job_in(const std::filesystem::path& folder);

std::filesystem::path checkpoint_path(const std::filesystem::path& folder, std::int64_t steps);

/// Saves a whole state after a failure, and returns whether this process wrote it. Every rank that
/// has the state calls it, since none knows who else is left. One writes, and the others wait.
bool save_in_turn(const StateInPlace& state, const Recipe& recipe,
                  const std::filesystem::path& folder);

/// Its file is open, so it can still be read when its run has removed it.
struct FoundCheckpoint {
  OpenFile file;  ///< Null if there is none.
  std::int64_t steps = 0;
  std::vector<std::string> problems;  ///< Of the newer ones.
  /// Why the folder or a checkpoint cannot be opened. That one may be intact, so none before it is
  /// taken.
  std::optional<std::string> obstacle{};
};

/// The newest intact checkpoint in `folder` that is later than step `after`.
FoundCheckpoint newest_intact(const std::filesystem::path& folder, std::int64_t after = -1);

/// The step of its run after which a model was saved, if its metadata says.
std::optional<std::int64_t> steps_in(const Metadata& metadata);

}  // namespace lockstep::detail

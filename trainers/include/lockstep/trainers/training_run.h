#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/data/read.h>
#include <lockstep/trainers/trainer.h>

namespace lockstep {

/// Give every member the same options.
struct TrainingRunOptions {
  /// For checkpoints, metrics, TensorBoard's events, model.safetensors and report.html. Only rank 0
  /// needs to see it. Without one, nothing is saved.
  std::optional<std::filesystem::path> folder;

  /// Goes on from the folder's newest checkpoint, if it has one. Otherwise a folder that holds a
  /// run is refused. A job that `run` has restarted always resumes.
  bool resume = false;

  /// Saves after every so many steps too. With 0, the run still saves after each epoch and once a
  /// minute, as far as that takes under 3% of the time. A job that may regroup needs no folder for
  /// this: "sharded" then saves in memory, and a divided model in a temporary file.
  std::int64_t checkpoint_every = 0;

  /// Writes trace.json when the job ends, in the folder or else here. A job has only one trace.
  bool trace = false;

  /// Messages name options as C++ does, such as "TrainingRunOptions::resume". If this is set, all
  /// that the run shows or reports goes through it first, so a program can name its own flags
  /// instead. The errors that the run throws do not.
  std::function<std::string(std::string)> reword;
};

/// What a program can add to what Lockstep knows about its run.
struct RunDescription {
  /// Your own settings that decide the result, such as {"momentum", "0.9"}. All members must have
  /// the same, and a checkpoint with other values is not resumed. Lockstep checks the data, the
  /// model's parameters and the TrainerOptions itself. You cannot use the names under which it
  /// keeps those, which `resumed_settings` shows.
  std::map<std::string, std::string> settings;

  std::map<std::string, std::string> model_metadata;  ///< For `save_model`. Lockstep adds "steps".
  std::vector<std::string> summary;   ///< Lines to print first, and to head the report.
  std::vector<std::string> warnings;  ///< To print after those.
  std::string command;                ///< For the report.

  /// The names and contents of further files to put beside the model, such as those of `gpt_files`.
  std::map<std::string, std::string> files;

  /// If set, rank 0 calls it after training, and the report shows the text that it returns. If
  /// the model is divided, every rank calls it.
  std::function<std::string()> sample_text;
};

/// How a run ended. Only `samples_per_second` and `progress.seconds` differ between members.
struct RunResult {
  Progress progress;
  std::string digest;

  /// "train_loss" and, where they apply, "validation_loss", "test_loss", "test_accuracy" and
  /// "test_rmse". A run on PreparedData adds "baseline_accuracy" or "baseline_rmse": the score for
  /// always guessing the commonest class or the mean. If it has several targets, it also adds
  /// "test_rmse_0" and so on, each in its target's units.
  std::map<std::string, double> figures;

  double samples_per_second = 0;     ///< In the median epoch, without evaluation.
  std::int64_t peak_memory_mib = 0;  ///< That of the member that took the most.
};

/// A Trainer's `fit` with all that a long run needs. It shows progress on standard error. With a
/// folder, it saves as it goes and when the job fails, resumes at any world size, and saves and
/// stops on Ctrl-C or SIGTERM. With a `JobOptions::min_world_size`, it goes on from memory when
/// ranks have regrouped.
///
///     TrainingRun run(world, {.folder = "run", .resume = true});
///     const RunResult result = run.fit(trainer, data);
///
/// The constructor and `fit` are collectives of the trainer's group.
class TrainingRun {
 public:
  /// Takes the folder, which no other job can then use, and reads the checkpoint to resume from.
  /// Throws an Error of kind `input` if going on would lose what is there.
  explicit TrainingRun(Group group, TrainingRunOptions options = {},
                       Group::Where where = Group::Where::current());
  TrainingRun(TrainingRun&&) noexcept;
  ~TrainingRun();

  /// The checkpoint's settings: Lockstep's, under the keys of the checkpoint format, and those of
  /// your RunDescription. Empty if the run starts afresh.
  const std::map<std::string, std::string>& resumed_settings() const;

  /// The checkpoint's preprocessing, if it has one.
  std::optional<Preprocessing> resumed_preprocessing() const;

  /// Restores the checkpoint, takes the remaining steps, and writes the model and the report. Call
  /// it once. Throws an Error of kind `input` if the checkpoint is another run's, and one of kind
  /// `stopped` once it has saved on a signal.
  RunResult fit(Trainer& trainer, const PreparedData& data, const RunDescription& description = {},
                Group::Where where = Group::Where::current());

  /// The same for data sets of your own. A resume can check only their sizes, not their contents.
  RunResult fit(Trainer& trainer, const Dataset* test = nullptr,
                const RunDescription& description = {},
                Group::Where where = Group::Where::current());

 private:
  class State;

  std::unique_ptr<State> state_;
};

}  // namespace lockstep

#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "comm/net/descriptor.h"
#include "trainers/program/checkpoint_file.h"
#include "trainers/program/network.h"

namespace lockstep::program {

/// The folder of `--out`, which only rank 0 sees. No other job can take it while this lives.
class RunFolder {
 public:
  /// Makes it if need be. Throws an Error of kind `input` if it holds a run, unless that is to be
  /// resumed.
  RunFolder(std::filesystem::path path, bool resumes);

  const std::filesystem::path& path() const { return path_; }

  struct File {
    std::string name;
    std::string bytes;
  };

  /// The newest checkpoint that is intact, with a warning for each that is not. Nothing if there is
  /// none yet. Throws if starting afresh would lose something.
  std::optional<File> newest_checkpoint();

  /// Keeps the one before too, and removes older ones.
  void add_checkpoint(const TrainerState& state, const Recipe& recipe);

  /// Whether its model, and so its report, are from an earlier step than that.
  bool has_model_from_before(std::int64_t steps) const;

 private:
  std::filesystem::path path_;
  detail::Descriptor lock_;
  std::optional<std::int64_t> last_intact_;
};

/// What `--init` names: a model file, or a run's folder. If `warns`, it says so when that run has
/// gone on since it wrote its model.
SavedModel read_initial_model(std::filesystem::path path, bool warns);

}  // namespace lockstep::program

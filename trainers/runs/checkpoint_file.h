// docs/files.md describes the format. Every later release must open every version of it.
#pragma once

#include <filesystem>

#include <lockstep/data/read.h>
#include <lockstep/trainers/trainer.h>

#include "base/text.h"

namespace lockstep::detail {

/// All that decides a run's result, by the flag that sets it, such as {"--lr", "0.05"}.
using Settings = std::map<std::string, std::string>;

/// What a checkpoint holds of its run, beside the state.
struct Recipe {
  Settings settings;

  /// As in a model file. The data's hash depends on how a release guesses at a table, so this is
  /// what lets one that guesses otherwise go on.
  std::string preprocessing;

  std::string parameters;  ///< A hash of their names and shapes. Empty in older checkpoints.
};

struct Checkpoint {
  TrainerState state;
  Recipe recipe;
};

void save_checkpoint(const std::filesystem::path& path, const TrainerState& state,
                     const Recipe& recipe);

/// Throws an Error of kind `input` unless the bytes are a checkpoint, of any version, that matches
/// its checksum.
void check_intact(const std::string& name, std::string_view bytes);

/// For intact bytes. Throws the same kind if a newer Lockstep wrote them.
Checkpoint parse_checkpoint(const std::string& name, std::string_view bytes);

/// `test` and `data` may be null. Adds Lockstep's settings to the program's `own`.
Recipe recipe_of(const Trainer& trainer, const Dataset* test, const PreparedData* data,
                 Settings own);

/// Throws an Error of kind `input` that names each difference that would change the result. Returns
/// warnings for those that are allowed.
Warnings compare_for_resume(const Recipe& of_checkpoint, const Recipe& of_job,
                            const std::string& folder);

}  // namespace lockstep::detail

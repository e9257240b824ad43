// docs/files.md describes the format. Every later release must open every version of it.
#pragma once

#include <filesystem>

#include <lockstep/data/detail/safetensors.h>
#include <lockstep/data/read.h>
#include <lockstep/trainers/trainer.h>

#include "base/text.h"

namespace lockstep::detail {

/// All that decides a run's result, by the flag that sets it, such as {"--lr", "0.05"}.
using Settings = std::map<std::string, std::string>;

/// What a checkpoint holds of its run, beside the state.
struct Recipe {
  Settings settings;

  /// As in a model file. Releases may guess differently about a table's columns, so a later one
  /// follows this to read the data as the run did.
  std::string preprocessing;

  std::string parameters;  ///< A hash of their names and shapes. Empty in older checkpoints.
  std::string arithmetic;  ///< The version of its rules. Empty in older checkpoints.
};

/// A checkpoint whose arrays are still in its file.
struct Checkpoint {
  TrainerState position;
  Recipe recipe;
  bool was_interrupted = false;  ///< If it is at an epoch's end, that may not have been evaluated.
  int holder = 0;                ///< The member that has the file.
  std::shared_ptr<const Safetensors> file;  ///< Only on that one.
};

/// Collectives, in which one member alone uses the file: rank 0, or the holder. No member needs
/// room for more of the state than it has in training.
void save_checkpoint(const Group& group, Trainer& trainer, const Recipe& recipe,
                     const std::filesystem::path& path);
void restore_checkpoint(const Group& group, Trainer& trainer, const Checkpoint& checkpoint);

/// A collective, which gives every member the bytes of such a file.
std::string checkpoint_for_everyone(const Group& group, Trainer& trainer, const Recipe& recipe);

/// The same with no collective. It is empty if `StateInPlace::position_alone` finds no position.
std::string checkpoint_alone(Trainer& trainer, const Recipe& recipe);

/// Writes those bytes to a file, in pieces. Returns false if there are none.
bool save_checkpoint_alone(Trainer& trainer, const Recipe& recipe,
                           const std::filesystem::path& path);

/// What the checksum in its metadata should be.
std::string checksum_of(const Safetensors& file);

/// Throws an Error of kind `input` unless it is a checkpoint, of any version, that matches its
/// checksum.
void check_intact(const Safetensors& file);

/// From the metadata. Throws the same kind if a newer Lockstep wrote it.
Checkpoint parse_checkpoint(const Safetensors& file);

/// `test` and `data` may be null. Adds Lockstep's settings to the program's `own`.
Recipe recipe_of(const Trainer& trainer, const Dataset* test, const PreparedData* data,
                 Settings own);

/// What to call a setting in a message or a report.
std::string_view name_of_setting(std::string_view key);

/// Has `of_job` say that its samples are the checkpoint's, unless the model would take them in
/// another way. Returns whether that changed it.
bool overlook_other_samples(const Recipe& of_checkpoint, Recipe& of_job);

/// Throws an Error of kind `input` that names each difference that would change the result. Returns
/// warnings for those that are allowed.
Warnings compare_for_resume(const Recipe& of_checkpoint, const Recipe& of_job,
                            const std::string& folder);

}  // namespace lockstep::detail

// What a checkpoint holds, and how it is written and read.
// docs/files.md describes the format. Every later release must open every version of it.
#pragma once

#include <lockstep/data/detail/safetensors.h>
#include <lockstep/data/read.h>

#include "base/os/descriptor.h"
#include "base/text.h"
#include "trainers/settings.h"

namespace lockstep::detail {

using OpenFile = std::shared_ptr<const Safetensors>;

/// All that decides a run's result. A checkpoint holds it beside the state.
struct Recipe {
  Settings settings;  ///< By the keys of `settings_of`, and by a program's own.

  /// As in a model file. Releases may guess differently about a table's columns, so a later one
  /// follows this to read the data as the run did.
  std::string preprocessing;

  std::string parameters;  ///< A hash of their names and shapes, or "" if that is not known.
  std::string arithmetic;  ///< The version of its rules.
};

std::string hash_of_parameters(const nn::Model& model);

/// `test` and `data` may be null. Adds Lockstep's settings to the program's `own`.
Recipe recipe_of(const Trainer& trainer, const Dataset* test, const PreparedData* data,
                 Settings own);

/// Applies each setting's rule for resuming. Throws an Error of kind `input` that names each
/// difference that would change the result, and returns warnings for those that are allowed. If the
/// run `only_writes_model`, its samples may differ, and `now` then takes the checkpoint's values.
Warnings compare_for_resume(const Trainer& trainer, const Recipe& then, Recipe& now,
                            bool only_writes_model, const std::string& folder);

/// A checkpoint whose arrays are still in its file.
struct Checkpoint {
  TrainerState position;
  Recipe recipe;
  int holder = 0;  ///< The member that has the file.
  OpenFile file;   ///< Only on that one.
};

/// These three are collectives, unless the state is from after a failure. The state goes to rank 0,
/// or to everyone, in small pieces. Those that get it give a `path` to write it to.
void save_checkpoint(const StateInPlace& state, const Recipe& recipe, bool for_everyone,
                     const std::optional<std::filesystem::path>& path);

/// Every member gets one. The second is a temporary file, which goes when it is closed.
OpenFile checkpoint_in_memory(const StateInPlace& state, const Recipe& recipe);
OpenFile checkpoint_in_nameless_file(const StateInPlace& state, const Recipe& recipe);

/// Such a file, still empty. Other users cannot open it. Throws if TMPDIR cannot be used.
Descriptor make_nameless_file();

/// A collective, in which only the holder reads the file, piece by piece.
void restore_checkpoint(const Group& group, Trainer& trainer, const Checkpoint& checkpoint);

/// What the checksum in its metadata should be.
std::string checksum_of(const Safetensors& file);

/// Throws an Error of kind `input` unless it is a checkpoint, of any version, that matches its
/// checksum.
void check_intact(const Safetensors& file);

/// Throws the same kind unless the file has that version of a `format`: "model" or "checkpoint".
void check_version(const Safetensors& file, const std::string& format, std::string_view known);

/// From the metadata. Throws if a newer Lockstep wrote it.
Checkpoint parse_checkpoint(const Safetensors& file);

/// A checkpoint's metadata as this release would have written it.
Metadata migrated(Metadata metadata);

}  // namespace lockstep::detail

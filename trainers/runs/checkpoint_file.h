// docs/files.md describes the format. Every later release must open every version of it.
#pragma once

#include <filesystem>

#include <lockstep/data/detail/safetensors.h>

#include "trainers/runs/recipe.h"

namespace lockstep::detail {

/// A checkpoint whose arrays are still in its file.
struct Checkpoint {
  TrainerState position;
  Recipe recipe;
  int holder = 0;                           ///< The member that has the file.
  std::shared_ptr<const Safetensors> file;  ///< Only on that one.
};

/// These two are collectives of `group`, unless that is null and `state` is whole. Rank 0 writes
/// the file, and needs no room for the state. Every member gets the bytes.
void save_checkpoint(const Group* group, const StateInPlace& state, const Recipe& recipe,
                     const std::filesystem::path& path);
std::string checkpoint_bytes(const Group* group, const StateInPlace& state, const Recipe& recipe);

/// A collective, in which only the holder reads the file, piece by piece.
void restore_checkpoint(const Group& group, Trainer& trainer, const Checkpoint& checkpoint);

/// What the checksum in its metadata should be.
std::string checksum_of(const Safetensors& file);

/// Throws an Error of kind `input` unless it is a checkpoint, of any version, that matches its
/// checksum.
void check_intact(const Safetensors& file);

/// From the metadata. Throws the same kind if a newer Lockstep wrote it.
Checkpoint parse_checkpoint(const Safetensors& file);

/// A checkpoint's metadata as this release would have written it.
Metadata migrated(Metadata metadata);

}  // namespace lockstep::detail

#pragma once

#include <lockstep/trainers/trainer.h>

namespace lockstep::detail {

/// A Trainer's state where it lies. A checkpoint is written from here and read into here, piece by
/// piece, because a sharded member has no room for the whole of it.
struct StateInPlace {
  /// A collective. The state without its arrays. Throws Error if any array is not finite.
  static TrainerState position(Trainer& trainer);

  /// Goes on from such a position, once the arrays are filled in.
  static void resume_at(Trainer& trainer, const TrainerState& position);

  /// This member's part of an array that is as long as the weights.
  struct Part {
    View values;
    Range range;
  };

  /// By their names in a checkpoint: "weights", "optimizer.NAME" and "best_weights".
  static std::map<std::string, Part> arrays(Trainer& trainer);
};

}  // namespace lockstep::detail

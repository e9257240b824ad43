#pragma once

#include <lockstep/trainers/trainer.h>

namespace lockstep::detail {

/// A Trainer's state where it lies. A checkpoint is written from here and read into here, piece by
/// piece, because a sharded member has no room for the whole of it.
struct StateInPlace {
  /// A collective. The state without its arrays. Throws Error if any array is not finite.
  static TrainerState position(Trainer& trainer);

  /// The same with no collective, for a trainer that is not sharded and whose job has broken.
  /// Nothing if an array is not finite, or if a step broke off in the middle of its update.
  static std::optional<TrainerState> position_alone(Trainer& trainer);

  /// A collective, to call right after a step. The norm of its gradient, before clipping. A GPU is
  /// not made to wait for it: there it is 0 without clipping, and else lags as the losses do.
  static double gradient_norm(Trainer& trainer);

  /// Gives the model its best weights or its latest ones. Returns whether it had the best.
  static bool use_best_weights(Trainer& trainer, bool wanted) {
    return trainer.use_best_weights(wanted);
  }

  /// Goes on from such a position, once the arrays are filled in. If the run `was_interrupted`
  /// there, `fit` first does what is due at the end of an epoch.
  static void resume_at(Trainer& trainer, const TrainerState& position,
                        bool was_interrupted = false);

  /// This member's part of an array that is as long as the weights.
  struct Part {
    View values;
    Range range;
  };

  /// By their names in a checkpoint: "weights", "optimizer.NAME" and "best_weights".
  static std::map<std::string, Part> arrays(Trainer& trainer);

 private:
  static TrainerState unchecked_position(const Trainer& trainer);
};

}  // namespace lockstep::detail

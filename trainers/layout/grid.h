// The ranks of a Trainer form a grid with three axes. A rank has some slices of some stage, and is
// one of the replicas that have those. Replicas share out the micro-batches, and perhaps shards.
#pragma once

#include <lockstep/trainers/trainer.h>

#include "trainers/layout/mosaic.h"
#include "trainers/layout/shards.h"
#include "trainers/layout/stages.h"

namespace lockstep::detail {

inline constexpr const char* fully_sharded = "fully-sharded";

inline bool divides_model(const TrainerOptions& options) {
  return options.tensor_parallel > 1 || options.pipeline_parallel > 1 ||
         options.sync == fully_sharded;
}

/// The Division of a model that a Trainer has divided. The model keeps it.
class Grid : public Division {
 public:
  /// A collective. Divides the model as the options say, or makes it whole if they say so. Throws
  /// if that layout cannot work. Returns null if the model is whole.
  static Grid* arrange(const Group& group, nn::Model& model, const Dataset& data,
                       const TrainerOptions& options);

  /// Null if the model is whole.
  static Grid* of(const nn::Model& model) {
    return static_cast<Grid*>(Weights::of(model).division());
  }

  /// Throws unless the model is divided among just those ranks. `use` says what they would do.
  void check_is_among(const Group& group, std::string_view use) const;

  const Group& group() const { return group_; }
  const Group& replicas() const { return replicas_; }
  Stage& stage() { return stage_; }
  Shards* shards() { return shards_ ? &*shards_ : nullptr; }
  const Mosaic& mosaic() const { return mosaic_; }

  /// Several ranks of a replica get the model's output, and only this one must count it.
  bool reports() const { return stage_.is_last() && tensor_.rank() == 0; }

  /// Such as "2 replicas x 2 stages".
  std::string describe() const;

  /// A collective, to call before any pass. If the weights have changed, it renews their copies.
  void refresh();

  /// A collective of a replica, or of all if they have shards. Only the last stage gets the output.
  ConstView forward_to_last(const nn::Model& model, const ConstView& input, nn::Context& context,
                            nn::Pass pass);

  ConstView forward(const nn::Model& model, const ConstView& input, nn::Context& context,
                    const nn::Pass& pass) override;
  void read(bool for_everyone, const UsePiece& use) override {
    mosaic_.read(weights_.memory(), for_everyone, use);
  }

 private:
  Grid(const Group& group, const std::array<Group, 3>& axes, const nn::Model& model,
       const ConstView& sample);

  Group group_;
  Group tensor_;
  Group replicas_;
  Weights& weights_;
  Stage stage_;
  std::optional<Shards> shards_;
  Mosaic mosaic_;
  std::int64_t refreshed_ = -1;  ///< The version of the weights.
};

/// A collective. If data between the members takes long enough to be worth sending while they
/// compute, this returns the group for that.
std::optional<Group> for_overlapping(const Group& group, Device device);

}  // namespace lockstep::detail

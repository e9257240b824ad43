#pragma once

#include "trainers/layout/grid.h"
#include "trainers/sync/strategy.h"

namespace lockstep::detail {

/// The weights that a member updates, as one array. Its summed gradient and the optimiser's state
/// have the same places.
class OwnShare {
 public:
  /// A collective. With no `sync`, the member updates all that it holds.
  OwnShare(const Group& group, const nn::Model& model, Strategy* sync, bool is_whole)
      : held_(Weights::of(model)),
        sync_(sync),
        parts_(sync != nullptr ? sync->owned_parts()
                               : std::vector{Range{0, held_.memory().elements()}}),
        mosaic_(is_whole
                    ? Mosaic(group, model.length())
                    : Mosaic(group, model.length(), held_.arrangement().places.select(parts_))) {
    if (parts_.size() > 1) joined_ = Tensor::empty({mosaic_.own().length()}, model.device());
  }
  OwnShare(const OwnShare&) = delete;
  ~OwnShare() {
    if (parts_.size() > 1 && held_.stepped.data() == joined_.data()) held_.forget_trainer();
  }

  const Mosaic& mosaic() const { return mosaic_; }

  /// After changing them, call `publish`.
  View weights() {
    const View all = held_.memory();
    if (parts_.size() == 1) return all.slice(0, parts_.front().begin, parts_.front().end);
    if (held_.stepped.data() != joined_.data()) {  // The model may have other Trainers too.
      held_.stepped = joined_;
      held_.stepped_places = mosaic_.own();
      held_.await = [sync = sync_](std::int64_t count) { sync->await_weights(count); };
    }
    return join_parts(all, parts_, joined_);
  }

  /// A collective. The others' weights may still be on their way when it returns, and whatever
  /// reads one through the model then waits for it.
  void publish() {
    const View all = held_.memory();
    for (std::int64_t at = 0; const Range& part : parts_) {
      if (parts_.size() == 1) break;
      copy(joined_.slice(0, at, at + part.size()), all.slice(0, part.begin, part.end));
      at += part.size();
    }
    ++held_.version;
    if (sync_ != nullptr) sync_->share_weights(all);
  }

  /// A collective. The norm of the whole of the latest `gradient`.
  void norm(const ConstView& gradient, const View& out) {
    if (mosaic_.is_whole()) return sync_->norm(out);
    if (!norm_) norm_.emplace(mosaic_, out.device());
    norm_->compute(gradient, out);
  }

 private:
  Weights& held_;
  Strategy* sync_;
  std::vector<Range> parts_;  ///< Of what the member holds.
  Mosaic mosaic_;
  Tensor joined_;  ///< A copy of those, if they are several.
  std::optional<MosaicNorm> norm_;
};

}  // namespace lockstep::detail

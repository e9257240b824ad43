// A model's weights, as far as this rank holds them.
//
// They take no memory until they are first used. So a Trainer can divide a model before any rank
// has held the whole of it, and each rank then computes or reads only its own part.
#pragma once

#include <atomic>
#include <mutex>

#include <lockstep/nn/model.h>

#include "nn/weights/initializers.h"

namespace lockstep::detail {

class BlockHook;

/// What a Model leaves to the Trainer that has divided it among ranks.
class Division {
 public:
  virtual ~Division() = default;

  /// Both are collectives. The second gives the whole array to rank 0, or to everyone.
  virtual ConstView forward(const nn::Model& model, const ConstView& input, nn::Context& context,
                            const nn::Pass& pass) = 0;
  virtual void read(bool for_everyone, const UsePiece& use) = 0;
};

/// Where a rank has one parameter.
struct ParameterMemory {
  std::optional<View> value;  ///< Unless another rank has it now.

  /// Its gradient is either at `offset` in the flat one of a backward pass, or lies `apart`.
  std::optional<std::int64_t> offset;
  std::optional<View> apart;

  /// Unless this rank computes none now.
  std::optional<View> gradient_in(const View& flat) const {
    if (!offset || !value) return apart;
    return flat.slice(0, *offset, *offset + value->elements()).reshape(value->shape());
  }
};

/// All that differs between a whole model and a divided one.
struct Arrangement {
  Tensor memory;
  Places places;                            ///< Of the `memory`.
  std::vector<ParameterMemory> parameters;  ///< In the model's order.
  SliceGroup slices;
  std::function<void(const nn::Parameter&)> on_read;  ///< If set, it is told of each `value()`.
  std::unique_ptr<Division> division;                 ///< Null if the model is whole.
};

class Weights {
 public:
  /// The Weights of a model, and what else the Trainer needs of its insides.
  static Weights& of(const nn::Model& model) { return *model.weights_; }
  static std::shared_ptr<Weights> shared(const nn::Model& model) { return model.weights_; }
  static Weights* of(const nn::Parameter& parameter) { return parameter.weights_; }
  static std::size_t index_of(const nn::Parameter& parameter) { return parameter.index_; }
  static std::int64_t offset_of(const nn::Parameter& parameter) { return parameter.offset_; }
  static const Slicing& slicing_of(const nn::Parameter& parameter) { return parameter.slicing_; }

  /// As a Model's passes, but on this rank's part alone.
  static ConstView forward(const nn::Model& model, const ConstView& input, nn::Context& context,
                           const nn::Pass& pass, BlockHook* hook);
  static ConstView backward(const nn::Model& model, const ConstView& output_gradient,
                            nn::Context& context, const View& gradient,
                            const nn::BackwardProgress& progress, bool wants_input);
  static Tape& tape_of(nn::Context& context) { return *context.tape_; }

  Weights(const std::vector<nn::Parameter*>& parameters, std::uint64_t seed, Device device);

  Device device() const { return device_; }
  std::int64_t length() const { return length_; }
  Division* division() const { return is_made_ ? now_.division.get() : nullptr; }

  /// Makes the whole model, unless it has been arranged in another way.
  Arrangement& arrangement();

  /// The arrangement's memory, once all of it has arrived.
  View memory();
  ConstView value_of(const nn::Parameter& parameter);

  /// Gives each parameter another value. A model that is not made yet only keeps the `sources`.
  void load(std::vector<ReadRun> sources);

  /// A collective if the model is divided. Gives `use` the whole, on rank 0 or on every rank.
  void read(bool for_everyone, const UsePiece& use);

  /// A collective if the model is divided. The weights at those places, for a new arrangement.
  Tensor copy_of(const Places& places);

  /// A collective if the model is divided. Gives this rank all the weights.
  void make_whole();

  /// A whole model in `memory`. If that is too short, all parameters begin at its start.
  Arrangement whole_in(const View& memory) const;

  /// From now on the model has that arrangement. Its initializers and files are no longer needed.
  void arrange(Arrangement arrangement);

  /// Gives the model that arrangement only while `use` runs.
  void pretend(Arrangement arrangement, const std::function<void()>& use);

  /// Counts the changes of the weights, so that a copy of some can tell that it is stale.
  std::int64_t version = 0;

  /// If set, it waits until the first so many weights of the memory have come from other ranks.
  std::function<void(std::int64_t count)> await;

  /// If an optimiser steps a copy of some weights, NoDecay finds it here.
  ConstView stepped;
  Places stepped_places;

  /// Clears `await` and `stepped`.
  void forget_trainer() noexcept {
    await = nullptr;
    stepped = {};
  }

  /// Counts the calls of `arrange`, so that a Trainer notices if another has divided its model.
  int arrangements = 0;

 private:
  Tensor read_sources(const Places& places) const;

  std::vector<const nn::Parameter*> parameters_;
  Device device_;
  std::int64_t length_ = 0;
  std::vector<ReadRun> sources_;  ///< By parameter, until the model is made.
  Arrangement now_;
  std::atomic<bool> is_made_ = false;
  std::mutex making_;  ///< Several threads may be the first to use a model.
};

}  // namespace lockstep::detail

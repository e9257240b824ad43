#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/nn/layer.h>

namespace lockstep::nn {

/// A tree of layers, with all their parameters end to end in one flat float32 buffer. A gradient
/// is a second buffer of the same layout, so that it can be summed and sent without packing.
class Model {
 public:
  /// The initial weights depend on `seed` alone, so every rank gets the same, on any device.
  explicit Model(std::unique_ptr<Layer> root, std::uint64_t seed = 0, Device device = Device::cpu);

  template <std::derived_from<Layer> Root>
  explicit Model(Root root, std::uint64_t seed = 0, Device device = Device::cpu)
      : Model(std::make_unique<Root>(std::move(root)), seed, device) {}

  Device device() const { return weights_.device(); }

  /// Whether any of its layers does.
  bool communicates() const { return communicates_; }

  /// Whether one pass may hold several micro-batches. Only the outermost layer, or one that
  /// communicates, can prevent that.
  bool takes_many_micro_batches() const { return takes_many_micro_batches_; }

  /// The flat buffer, on one axis. Writing to it changes the parameters.
  View weights() { return weights_; }
  ConstView weights() const { return weights_; }

  /// In the order of the flat buffer.
  const std::vector<const Parameter*>& parameters() const { return parameters_; }

  /// Throws Error if there is none of that name.
  const Parameter& parameter(std::string_view name) const;

  /// Starts a pass in `context`. `input` must stay as it is until the backward pass has ended.
  ConstView forward(const LastingView& input, Context& context, const Pass& pass = {}) const;

  /// Ends the pass in `context`: overwrites `gradient`, which has the shape of `weights()`.
  void backward(const ConstView& output_gradient, Context& context, const View& gradient,
                const BackwardProgress& progress = {}) const;

  /// The same, and also returns the gradient of the input.
  ConstView backward_to_input(const ConstView& output_gradient, Context& context,
                              const View& gradient) const;

 private:
  void enrol(Layer& layer, const std::string& prefix, std::vector<Parameter*>& found,
             std::vector<const Parameter*>& shared);
  ConstView run_backward(const ConstView& output_gradient, Context& context, const View& gradient,
                         const BackwardProgress& progress, bool wants_input) const;

  std::unique_ptr<Layer> root_;
  std::uint64_t layers_ = 0;
  std::int64_t length_ = 0;
  mutable std::int64_t counted_steps_ = 0;  ///< Training passes that were given no step.
  bool communicates_ = false;
  bool takes_many_micro_batches_ = true;
  std::vector<const Parameter*> parameters_;
  Tensor weights_;
};

}  // namespace lockstep::nn

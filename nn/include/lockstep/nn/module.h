#pragma once

#include <lockstep/nn/layer.h>

namespace lockstep::nn {

/// A layer that writes only its forward pass. It has the same bits at any world size and on any
/// device, and a plain C++ compiler is enough for a GPU.
///
///     class Gate : public nn::Module {
///       nn::Value forward(nn::Value x) const override { return x * sigmoid(linear_(x)); }
///       const nn::Layer& linear_ = add_child("linear", nn::Linear(8, 8));
///     };
///
/// `forward` may branch, and use a layer or a parameter any number of times. It must keep nothing
/// from one call to the next, since one pass may call it again.
class Module : public Layer {
 public:
  virtual Value forward(Value input) const = 0;

  /// These let a hand-written layer hold a Module. Do not override them.
  LastingView forward(const ConstView& input, Context& context) const override;
  LastingView backward(const ConstView& output_gradient, Context& context) const override;
  void backward_parameters(const ConstView& output_gradient, Context& context) const override;
  bool takes_many_micro_batches() const override { return true; }

 protected:
  /// For `forward`: whether the pass is one of training.
  static bool is_training();

 private:
  const Module* as_module() const override { return this; }
};

}  // namespace lockstep::nn

namespace lockstep::detail {

/// A Module, unless a user has derived from it. Such a class may have a hand-written `backward`.
template <class Self, bool IsContainer = false>
class BuiltInModule : public nn::Module {
 public:
  bool takes_many_micro_batches() const override { return is_exactly<Self>(*this); }
  void backward_parameters(const ConstView& output_gradient, nn::Context& context) const override {
    if (IsContainer) return Module::backward_parameters(output_gradient, context);
    backward(output_gradient, context);
  }

 private:
  friend Self;
  BuiltInModule() = default;
  const Module* as_module() const override { return is_exactly<Self>(*this) ? this : nullptr; }
};

}  // namespace lockstep::detail

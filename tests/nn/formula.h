// A Module that is given its forward pass as a function.
#pragma once

#include <functional>
#include <optional>

#include <lockstep/nn/nn.h>

namespace lockstep::testing {

/// The function gets the input, and the parameters "weight" and "bias". Those without a shape are
/// 0.
class Formula : public nn::Module {
 public:
  using X = const nn::Value&;
  using Function = std::function<nn::Value(X x, X weight, X bias)>;

  explicit Formula(Function function, const std::optional<Shape>& weight = {},
                   const std::optional<Shape>& bias = {})
      : function_(std::move(function)),
        weight_(weight ? &add_parameter("weight", *weight, nn::init::uniform(-1, 1)) : nullptr),
        bias_(bias ? &add_parameter("bias", *bias, nn::init::uniform(-1, 1)) : nullptr) {}

  nn::Value forward(nn::Value x) const override {
    const nn::Value weight = weight_ != nullptr ? nn::Value(*weight_) : 0;
    return function_(x, weight, bias_ != nullptr ? nn::Value(*bias_) : 0);
  }

 private:
  Function function_;
  const nn::Parameter* weight_;
  const nn::Parameter* bias_;
};

}  // namespace lockstep::testing

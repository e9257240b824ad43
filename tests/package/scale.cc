// A hand-written layer with a formula of its own, as the first releases' manual showed it.
#include <lockstep/nn/nn.h>

using namespace lockstep;

struct Times {
  LOCKSTEP_FORMULA float operator()(float a, float b) const { return a * b; }
};

class Scale : public nn::Layer {
 public:
  explicit Scale(std::int64_t features)
      : gain_(add_parameter("gain", {features}, nn::init::constant(1))) {}

  LastingView forward(const ConstView& x, nn::Context& context) const override {
    context.save(x);
    return map(Times{}, context.allocate(x.shape()), x, gain_.value());
  }

  LastingView backward(const ConstView& dy, nn::Context& context) const override {
    const View work = context.allocate(dy.shape());
    sum(map(Times{}, work, dy, context.restore()), 0, context.gradient(gain_));
    return map(Times{}, work, dy, gain_.value());
  }

 private:
  const nn::Parameter& gain_;
};

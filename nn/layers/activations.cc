// The layers that treat each element by itself: the activations, and Dropout.
//
// An activation is two formulas. The forward one takes the input `x`. The backward one takes the
// output's gradient `dy`, and whichever of `x` and the output `y` makes it simplest.
#include <functional>
#include <numbers>

#include <lockstep/nn/layers.h>

#include "base/errors.h"

namespace lockstep::nn {
namespace {

struct ReluFormulas {
  LOCKSTEP_FORMULA float operator()(float x) const { return x < 0 ? 0 : x; }  // Keeps NaN.
  LOCKSTEP_FORMULA float operator()(float dy, float y) const { return y > 0 ? dy : 0; }
};

constexpr float inverse_sqrt2 = 1 / std::numbers::sqrt2_v<float>;
constexpr float inverse_sqrt_2pi = inverse_sqrt2 * std::numbers::inv_sqrtpi_v<float>;

LOCKSTEP_FORMULA float normal_cdf(float x) { return 0.5F * (1 + math::erf(x * inverse_sqrt2)); }

struct GeluFormulas {
  LOCKSTEP_FORMULA float operator()(float x) const { return x * normal_cdf(x); }
  LOCKSTEP_FORMULA float operator()(float dy, float x) const {
    const float density = inverse_sqrt_2pi * math::exp(-0.5F * x * x);
    return dy * (normal_cdf(x) + x * density);
  }
};

// The tanh form is x (1 + tanh(u)) / 2, which is x / (1 + exp(-2u)), for a cubic u.
constexpr float gelu_linear = 1.5957692F;   // 2 sqrt(2 / pi)
constexpr float gelu_cubic = 0.071354814F;  // 0.044715 times that

/// This takes much of a GPT's step. So it is a row kernel, which may use wider vectors than `map`
/// does. It also saves each slope, so that the backward pass need not compute the exponential
/// again.
template <bool WithSlopes>
struct GeluTanh {
  const float* input;
  float* output;
  float* slopes;

  LOCKSTEP_FORMULA void operator()(std::int64_t /*row*/, std::int64_t begin,
                                   std::int64_t end) const {
    LOCKSTEP_INDEPENDENT
    for (std::int64_t i = begin; i < end; ++i) {
      const float x = input[i];
      const float cubic = gelu_cubic * (x * x);
      const float gate = 1 / (1 + math::exp(-x * (gelu_linear + cubic)));
      const float y = x * gate;
      output[i] = y;
      if constexpr (WithSlopes) slopes[i] = gate + y * (1 - gate) * (gelu_linear + 3 * cubic);
    }
  }
};
struct TimesSlope : std::multiplies<> {};

struct TanhFormulas {
  LOCKSTEP_FORMULA float operator()(float x) const { return math::tanh(x); }
  LOCKSTEP_FORMULA float operator()(float dy, float y) const { return dy * (1 - y * y); }
};

struct SigmoidFormulas {
  LOCKSTEP_FORMULA float operator()(float x) const { return 1 / (1 + math::exp(-x)); }
  LOCKSTEP_FORMULA float operator()(float dy, float y) const { return dy * y * (1 - y); }
};

/// Dropout is linear, so the same formula serves both directions.
struct Drop {
  float probability;
  LOCKSTEP_FORMULA float operator()(float x, float draw) const {
    return x * (draw < probability ? 0 : 1 / (1 - probability));
  }
};

template <bool WithSlopes>
ConstView apply_gelu_tanh(const ConstView& x, Context& context) {
  const View y = context.allocate(x.shape());
  const View slopes = WithSlopes ? context.allocate(x.shape()) : View();
  for_each_span(x.device(), 1, x.elements(),
                GeluTanh<WithSlopes>{elements_of(x), y.data<float>(), slopes.data<float>()});
  context.save(slopes);
  return y;
}

template <class Formula>
ConstView apply_and_save_output(Formula formula, const ConstView& input, Context& context) {
  const ConstView output = map(formula, context.allocate(input.shape()), input);
  context.save(output);
  return output;
}

template <class Formula>
ConstView apply_to_saved(Formula formula, const ConstView& dy, Context& context) {
  return map(formula, context.allocate(dy.shape()), dy, context.restore());
}

}  // namespace

LastingView ReLU::forward(const ConstView& input, Context& context) const {
  return apply_and_save_output(ReluFormulas{}, input, context);
}
LastingView ReLU::backward(const ConstView& output_gradient, Context& context) const {
  return apply_to_saved(ReluFormulas{}, output_gradient, context);
}

LastingView GELU::forward(const ConstView& input, Context& context) const {
  if (form_ == Form::tanh) {
    return context.pass().forward_only ? apply_gelu_tanh<false>(input, context)
                                       : apply_gelu_tanh<true>(input, context);
  }
  context.save(input);
  return map(GeluFormulas{}, context.allocate(input.shape()), input);
}
LastingView GELU::backward(const ConstView& output_gradient, Context& context) const {
  if (form_ == Form::exact) return apply_to_saved(GeluFormulas{}, output_gradient, context);
  return apply_to_saved(TimesSlope{}, output_gradient, context);
}

LastingView Tanh::forward(const ConstView& input, Context& context) const {
  return apply_and_save_output(TanhFormulas{}, input, context);
}
LastingView Tanh::backward(const ConstView& output_gradient, Context& context) const {
  return apply_to_saved(TanhFormulas{}, output_gradient, context);
}

LastingView Sigmoid::forward(const ConstView& input, Context& context) const {
  return apply_and_save_output(SigmoidFormulas{}, input, context);
}
LastingView Sigmoid::backward(const ConstView& output_gradient, Context& context) const {
  return apply_to_saved(SigmoidFormulas{}, output_gradient, context);
}

Dropout::Dropout(float probability) : probability_(probability) {
  if (!(probability >= 0 && probability < 1))
    detail::bad_argument("Dropout needs a probability from 0 up to 1, not {}", probability);
}

LastingView Dropout::forward(const ConstView& input, Context& context) const {
  if (!context.pass().training || probability_ == 0) return input;
  const ConstView draws = context.uniform(*this, input.shape());
  context.save(draws);
  return map(Drop{probability_}, context.allocate(input.shape()), input, draws);
}

LastingView Dropout::backward(const ConstView& output_gradient, Context& context) const {
  if (!context.pass().training || probability_ == 0) return output_gradient;
  return apply_to_saved(Drop{probability_}, output_gradient, context);
}

}  // namespace lockstep::nn

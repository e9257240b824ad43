// Each activation is two formulas. The backward one takes the output's gradient and whichever of
// the input `x` and the output `y` makes it simplest.
#include <functional>
#include <numbers>

#include <lockstep/nn/layers.h>

namespace lockstep::nn {
namespace {

struct ReluForward {
  LOCKSTEP_FORMULA float operator()(float x) const { return x < 0 ? 0 : x; }  // Keeps NaN.
};
struct ReluBackward {
  LOCKSTEP_FORMULA float operator()(float dy, float y) const { return y > 0 ? dy : 0; }
};

constexpr float inverse_sqrt2 = 1 / std::numbers::sqrt2_v<float>;
constexpr float inverse_sqrt_2pi = inverse_sqrt2 * std::numbers::inv_sqrtpi_v<float>;

LOCKSTEP_FORMULA float normal_cdf(float x) { return 0.5F * (1 + math::erf(x * inverse_sqrt2)); }

struct GeluForward {
  LOCKSTEP_FORMULA float operator()(float x) const { return x * normal_cdf(x); }
};
struct GeluBackward {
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

struct TanhForward {
  LOCKSTEP_FORMULA float operator()(float x) const { return math::tanh(x); }
};
struct TanhBackward {
  LOCKSTEP_FORMULA float operator()(float dy, float y) const { return dy * (1 - y * y); }
};

struct SigmoidForward {
  LOCKSTEP_FORMULA float operator()(float x) const { return 1 / (1 + math::exp(-x)); }
};
struct SigmoidBackward {
  LOCKSTEP_FORMULA float operator()(float dy, float y) const { return dy * y * (1 - y); }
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
ConstView apply_and_save_output(const ConstView& input, Context& context) {
  const ConstView output = map(Formula{}, context.allocate(input.shape()), input);
  context.save(output);
  return output;
}

template <class Formula>
ConstView apply_to_saved(const ConstView& output_gradient, Context& context) {
  return map(Formula{}, context.allocate(output_gradient.shape()), output_gradient,
             context.restore());
}

}  // namespace

LastingView ReLU::forward(const ConstView& input, Context& context) const {
  return apply_and_save_output<ReluForward>(input, context);
}
LastingView ReLU::backward(const ConstView& output_gradient, Context& context) const {
  return apply_to_saved<ReluBackward>(output_gradient, context);
}

LastingView GELU::forward(const ConstView& input, Context& context) const {
  if (form_ == Form::tanh) {
    return context.pass().forward_only ? apply_gelu_tanh<false>(input, context)
                                       : apply_gelu_tanh<true>(input, context);
  }
  context.save(input);
  return map(GeluForward{}, context.allocate(input.shape()), input);
}
LastingView GELU::backward(const ConstView& output_gradient, Context& context) const {
  if (form_ == Form::exact) return apply_to_saved<GeluBackward>(output_gradient, context);
  return apply_to_saved<TimesSlope>(output_gradient, context);
}

LastingView Tanh::forward(const ConstView& input, Context& context) const {
  return apply_and_save_output<TanhForward>(input, context);
}
LastingView Tanh::backward(const ConstView& output_gradient, Context& context) const {
  return apply_to_saved<TanhBackward>(output_gradient, context);
}

LastingView Sigmoid::forward(const ConstView& input, Context& context) const {
  return apply_and_save_output<SigmoidForward>(input, context);
}
LastingView Sigmoid::backward(const ConstView& output_gradient, Context& context) const {
  return apply_to_saved<SigmoidBackward>(output_gradient, context);
}

}  // namespace lockstep::nn

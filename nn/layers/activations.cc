// Each activation is two formulas. The backward one takes the output's gradient and whichever of
// the input `x` and the output `y` makes it simplest.
#include <numbers>

#include <lockstep/nn/layers.h>

#include "nn/spans.h"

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

LOCKSTEP_FORMULA float gelu_gate(float x) {
  return 1 / (1 + math::exp(-x * (gelu_linear + gelu_cubic * (x * x))));
}

struct GeluTanhForward {
  LOCKSTEP_FORMULA float operator()(float x) const { return x * gelu_gate(x); }
};
struct GeluTanhBackward {
  LOCKSTEP_FORMULA float operator()(float dy, float x) const {
    const float gate = gelu_gate(x);
    return dy * (gate + gate * (1 - gate) * x * (gelu_linear + 3 * gelu_cubic * (x * x)));
  }
};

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

/// The tanh form is a large part of a GPT's step, so it gets the widest vectors.
struct GeluTanh {
  const float* x;
  const float* dy;  ///< Null in the forward pass.
  float* out;

  LOCKSTEP_FORMULA void operator()(std::int64_t /*row*/, std::int64_t begin,
                                   std::int64_t end) const {
    if (dy == nullptr) {
      LOCKSTEP_INDEPENDENT
      for (std::int64_t i = begin; i < end; ++i) out[i] = GeluTanhForward{}(x[i]);
    } else {
      LOCKSTEP_INDEPENDENT
      for (std::int64_t i = begin; i < end; ++i) out[i] = GeluTanhBackward{}(dy[i], x[i]);
    }
  }
};

ConstView apply_gelu_tanh(const ConstView& x, const float* dy, Context& context) {
  const View out = context.allocate(x.shape());
  for_each_span(x.device(), 1, x.elements(), GeluTanh{elements_of(x), dy, out.data<float>()});
  return out;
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
  context.save(input);
  if (form_ == Form::tanh) return apply_gelu_tanh(input, nullptr, context);
  return map(GeluForward{}, context.allocate(input.shape()), input);
}
LastingView GELU::backward(const ConstView& output_gradient, Context& context) const {
  if (form_ == Form::exact) return apply_to_saved<GeluBackward>(output_gradient, context);
  const ConstView input = context.restore();
  return apply_gelu_tanh(input, gradient_for(input.shape(), output_gradient), context);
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

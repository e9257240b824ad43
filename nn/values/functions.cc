// The functions of one element.
//
// Each is two formulas. The forward one takes the input `x`. The backward one takes the output's
// gradient `dy`, and whichever of `x` and the output `y` makes it simplest.
#include <numbers>

#include "nn/values/operation.h"

namespace lockstep::nn {
namespace {

struct ReadsInput {};
struct ReadsOutput {};

/// For a function whose derivative would need the same exponential again. Its forward formula gives
/// the derivative too, which is kept in place of the input.
struct ReadsSlope {
  LOCKSTEP_FORMULA static float backward(float dy, float slope) { return dy * slope; }
};

// clang-format off
struct NegativeOf : ReadsOutput {
  LOCKSTEP_FORMULA static float forward(float x) { return -x; }
  LOCKSTEP_FORMULA static float backward(float dy, float /*y*/) { return -dy; }
};
struct ExpOf : ReadsOutput {
  LOCKSTEP_FORMULA static float forward(float x) { return math::exp(x); }
  LOCKSTEP_FORMULA static float backward(float dy, float y) { return dy * y; }
};
struct LogOf : ReadsInput {
  LOCKSTEP_FORMULA static float forward(float x) { return math::log(x); }
  LOCKSTEP_FORMULA static float backward(float dy, float x) { return dy / x; }
};
struct SqrtOf : ReadsOutput {
  LOCKSTEP_FORMULA static float forward(float x) { return std::sqrt(x); }
  LOCKSTEP_FORMULA static float backward(float dy, float y) { return dy / (2 * y); }
};
struct AbsOf : ReadsInput {
  LOCKSTEP_FORMULA static float forward(float x) { return std::abs(x); }
  LOCKSTEP_FORMULA static float backward(float dy, float x) { return x == 0 ? 0 : x > 0 ? dy : -dy; }
};
struct SinOf : ReadsInput {
  LOCKSTEP_FORMULA static float forward(float x) { return math::sin(x); }
  LOCKSTEP_FORMULA static float backward(float dy, float x) { return dy * math::cos(x); }
};
struct CosOf : ReadsInput {
  LOCKSTEP_FORMULA static float forward(float x) { return math::cos(x); }
  LOCKSTEP_FORMULA static float backward(float dy, float x) { return -dy * math::sin(x); }
};
struct TanhOf : ReadsOutput {
  LOCKSTEP_FORMULA static float forward(float x) { return math::tanh(x); }
  LOCKSTEP_FORMULA static float backward(float dy, float y) { return dy * (1 - y * y); }
};
struct SigmoidOf : ReadsOutput {
  LOCKSTEP_FORMULA static float forward(float x) { return 1 / (1 + math::exp(-x)); }
  LOCKSTEP_FORMULA static float backward(float dy, float y) { return dy * y * (1 - y); }
};
struct ReluOf : ReadsOutput {
  LOCKSTEP_FORMULA static float forward(float x) { return x < 0 ? 0 : x; }  // Keeps NaN.
  LOCKSTEP_FORMULA static float backward(float dy, float y) { return y > 0 ? dy : 0; }
};
// clang-format on

constexpr float inverse_sqrt2 = 1 / std::numbers::sqrt2_v<float>;
constexpr float inverse_sqrt_pi = std::numbers::inv_sqrtpi_v<float>;

struct ErfOf : ReadsInput {
  LOCKSTEP_FORMULA static float forward(float x) { return math::erf(x); }
  LOCKSTEP_FORMULA static float backward(float dy, float x) {
    return dy * (2 * inverse_sqrt_pi * math::exp(-x * x));
  }
};

struct GeluOf : ReadsInput {
  LOCKSTEP_FORMULA static float normal_cdf(float x) {
    return 0.5F * (1 + math::erf(x * inverse_sqrt2));
  }
  LOCKSTEP_FORMULA static float forward(float x) { return x * normal_cdf(x); }
  LOCKSTEP_FORMULA static float backward(float dy, float x) {
    const float density = inverse_sqrt2 * inverse_sqrt_pi * math::exp(-0.5F * x * x);
    return dy * (normal_cdf(x) + x * density);
  }
};

/// x (1 + tanh(u)) / 2, which is x / (1 + exp(-2u)), for a cubic u.
struct GeluTanhOf : ReadsSlope {
  LOCKSTEP_FORMULA static float forward(float x, float& slope) {
    constexpr float linear = 1.5957692F;         // 2 sqrt(2 / pi)
    const float cubic = 0.071354814F * (x * x);  // The factor is 0.044715 times that.
    const float gate = 1 / (1 + math::exp(-x * (linear + cubic)));
    slope = gate + (x * gate) * (1 - gate) * (linear + 3 * cubic);
    return x * gate;
  }
};

struct SiluOf : ReadsSlope {
  LOCKSTEP_FORMULA static float forward(float x, float& slope) {
    const float gate = SigmoidOf::forward(x);
    slope = gate + (x * gate) * (1 - gate);
    return x * gate;
  }
};

// These two are row kernels, which may use wider vectors than `map` does.

template <class Function>
struct ForwardOfSpan {
  const float* x;
  float* y;
  float* slopes;

  LOCKSTEP_FORMULA void operator()(std::int64_t /*row*/, std::int64_t begin,
                                   std::int64_t end) const {
    LOCKSTEP_INDEPENDENT
    for (std::int64_t i = begin; i < end; ++i) {
      if constexpr (std::derived_from<Function, ReadsSlope>) {
        y[i] = Function::forward(x[i], slopes[i]);
      } else {
        y[i] = Function::forward(x[i]);
      }
    }
  }
};

template <class Function>
struct BackwardOfSpan {
  const float* dy;
  const float* kept;
  float* dx;

  LOCKSTEP_FORMULA void operator()(std::int64_t /*row*/, std::int64_t begin,
                                   std::int64_t end) const {
    LOCKSTEP_INDEPENDENT
    for (std::int64_t i = begin; i < end; ++i) dx[i] = Function::backward(dy[i], kept[i]);
  }
};

template <class Function>
Value apply_function(const Value& input) {
  Tape& tape = Tape::current();
  const ConstView x = tape.arena().packed(tape.view(input));
  const View y = tape.arena().allocate(x.shape());
  const View other = std::derived_from<Function, ReadsSlope> ? tape.arena().allocate(x.shape()) : y;
  for_each_span(y.device(), 1, x.elements(),
                ForwardOfSpan<Function>{elements_of(x), y.data<float>(), other.data<float>()});
  const auto backward = [](Step& step) {
    const ConstView dy = step.arena().packed(step.dy());
    const View dx = step.arena().allocate(dy.shape());
    for_each_span(
        dx.device(), 1, dx.elements(),
        BackwardOfSpan<Function>{elements_of(dy), elements_of(step.kept()), dx.data<float>()});
    step.add(0, dx);
  };
  return tape.record(y, {{input}}, backward, std::derived_from<Function, ReadsInput> ? x : other);
}

}  // namespace

Value operator-(const Value& x) { return apply_function<NegativeOf>(x); }
Value exp(const Value& x) { return apply_function<ExpOf>(x); }
Value log(const Value& x) { return apply_function<LogOf>(x); }
Value sqrt(const Value& x) { return apply_function<SqrtOf>(x); }
Value abs(const Value& x) { return apply_function<AbsOf>(x); }
Value sin(const Value& x) { return apply_function<SinOf>(x); }
Value cos(const Value& x) { return apply_function<CosOf>(x); }
Value tanh(const Value& x) { return apply_function<TanhOf>(x); }
Value erf(const Value& x) { return apply_function<ErfOf>(x); }
Value sigmoid(const Value& x) { return apply_function<SigmoidOf>(x); }
Value relu(const Value& x) { return apply_function<ReluOf>(x); }
Value silu(const Value& x) { return apply_function<SiluOf>(x); }
Value gelu(const Value& x) { return apply_function<GeluOf>(x); }
Value gelu_tanh(const Value& x) { return apply_function<GeluTanhOf>(x); }

}  // namespace lockstep::nn

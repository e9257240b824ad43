// What a Module computes with. Every function here also records how to compute its gradient.
//
// A Value either has samples on its first axis, as a model's input has, or has no samples, as a
// parameter. A function that would mix the samples throws Error, since its result would depend on
// how the batch is cut. For the same reason a Value does not tell how many samples it has.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <span>

#include <lockstep/tensor/view.h>

namespace lockstep::detail {
class Tape;
}

namespace lockstep::nn {

class Parameter;

/// An array that never changes, with its place in the forward pass. A copy is cheap. It can be made
/// and used only while a Module's `forward` runs. A negative axis counts from the last.
class Value {
 public:
  Value(const Parameter& parameter);
  Value(float number);

  /// A copy of an array on any device, as float32. It has no samples and gets no gradient.
  static Value constant(const ConstView& x);

  Value(const Value& other);
  Value& operator=(Value other) noexcept;
  ~Value();

  int axes() const;
  std::int64_t length(int axis) const;

  /// As a View's, but a negative position counts from the end.
  Value slice(int axis, std::int64_t begin, std::int64_t end, std::int64_t step = 1) const;
  Value select(int axis, std::int64_t index) const;
  Value transpose(int axis_a = 0, int axis_b = 1) const;

  /// The first length may be -1, which stands for whatever fits. With samples it must be, and a
  /// sample must fill whole rows: [n, 6] can become {-1, 2, 3} or {-1, 3}, but not {-1, 4}.
  Value reshape(std::initializer_list<std::int64_t> lengths) const;

  /// Cuts an axis in two, of which the first has the length `parts`: [n, 6] becomes [n, 2, 3].
  Value unflatten(int axis, std::int64_t parts) const;

  /// Joins all axes from this one on.
  Value flatten(int first_axis = 1) const;

 private:
  friend class detail::Tape;

  Value(detail::Tape& tape, int slot);

  std::uint64_t pass_;
  int slot_;
};

/// Prints the elements, to help with debugging.
std::ostream& operator<<(std::ostream& out, const Value& x);

// Element by element. Shapes broadcast as in NumPy, but the samples must stay on the first axis.

Value operator+(const Value& a, const Value& b);
Value operator-(const Value& a, const Value& b);
Value operator*(const Value& a, const Value& b);
Value operator/(const Value& a, const Value& b);
Value operator-(const Value& x);
inline Value& operator+=(Value& a, const Value& b) { return a = a + b; }
inline Value& operator-=(Value& a, const Value& b) { return a = a - b; }
inline Value& operator*=(Value& a, const Value& b) { return a = a * b; }
inline Value& operator/=(Value& a, const Value& b) { return a = a / b; }

/// A comparison gives 1 where it holds and 0 elsewhere, and has no gradient.
Value operator<(const Value& a, const Value& b);
Value operator<=(const Value& a, const Value& b);
inline Value operator>(const Value& a, const Value& b) { return b < a; }
inline Value operator>=(const Value& a, const Value& b) { return b <= a; }

/// `a` where the condition is not 0, and `b` elsewhere.
Value where(const Value& condition, const Value& a, const Value& b);

inline Value maximum(const Value& a, const Value& b) { return where(a < b, b, a); }
inline Value minimum(const Value& a, const Value& b) { return where(b < a, b, a); }

Value exp(const Value& x);
Value log(const Value& x);
Value sqrt(const Value& x);
Value abs(const Value& x);
Value sin(const Value& x);
Value cos(const Value& x);
Value tanh(const Value& x);
Value erf(const Value& x);
Value sigmoid(const Value& x);    ///< 1 / (1 + exp(-x)).
Value relu(const Value& x);       ///< max(x, 0).
Value silu(const Value& x);       ///< x sigmoid(x).
Value gelu(const Value& x);       ///< x times the standard normal distribution function of x.
Value gelu_tanh(const Value& x);  ///< The same, approximated with tanh as in GPT-2.

/// The same elements, but no gradient goes back through them. Tokens become float32.
Value detach(const Value& x);

/// Random numbers in the shape of `x`, which differ in each step and each call. The first gives
/// them uniform in [0, 1).
Value uniform_like(const Value& x);
Value normal_like(const Value& x);

// Along one axis.

/// Whether a result still has the axis, with a length of 1, so that it broadcasts with the input.
enum AxisOfResult : std::uint8_t { drop_axis, keep_axis };

Value sum(const Value& x, int axis, AxisOfResult result = drop_axis);
Value mean(const Value& x, int axis, AxisOfResult result = drop_axis);

/// Equal elements share the gradient evenly.
Value max(const Value& x, int axis, AxisOfResult result = drop_axis);
Value min(const Value& x, int axis, AxisOfResult result = drop_axis);

/// A number would be taken for an axis. To bound each element, use `maximum` or `minimum`.
Value max(const Value& x, std::floating_point auto bound) = delete;
Value min(const Value& x, std::floating_point auto bound) = delete;

/// exp(x) / sum(exp(x)).
Value softmax(const Value& x, int axis = -1);

/// Joins values that differ in no axis but `axis`. One without samples, such as a class token, has
/// a first axis of length 1, and is repeated for each sample.
Value concatenate(std::span<const Value> parts, int axis);
inline Value concatenate(std::initializer_list<Value> parts, int axis) {
  return concatenate(std::span(parts.begin(), parts.size()), axis);
}

/// The matrix product over the last two axes. The axes before those broadcast.
Value matmul(const Value& a, const Value& b);

// For sequences, which are [n, tokens, ...].

/// The position of each token of `x`, as [tokens]. They start at 0, or after the tokens that are in
/// the pass's AttentionCache.
Value positions(const Value& x);

/// Rotary positions for [n, tokens, heads, width]. Features i and i + width / 2 are a point in the
/// plane, which is turned by the token's position times `base` to the power of -2i / width.
Value rotary(const Value& x, float base = 10000);

struct AttentionOptions {
  bool causal = true;  ///< Whether a token sees only itself and the tokens before it.
  float dropout = 0;   ///< In training, for the weights that a token gives the others.
};

/// softmax(q k' / sqrt(width)) v for each head, where all are [n, tokens, heads, width]. Keys and
/// values may have fewer heads, each of which then serves a group of neighbouring query heads. If
/// it is not causal, they may have other tokens too. Its memory grows only as the tokens do.
Value attention(const Value& queries, const Value& keys, const Value& values,
                const AttentionOptions& options = {});

}  // namespace lockstep::nn

// Operations on tensors and views. Arithmetic is float32; the functions that only move elements
// take any dtype. A shape or dtype that does not fit throws an Error that quotes both sides.
//
// A function that returns a Tensor allocates it. One that takes an `out` allocates nothing when its
// arguments are packed, and returns `out`.
//
// Results have the same bits on every processor and GPU; docs/arithmetic.md has the rules.
//
// Operands are all on one device, and so is the result; only `copy`, `to` and `equal` cross. On the
// GPU a function only queues its work, unless it gives the host a result. A bad index or value that
// is on the GPU is therefore thrown by the next function that does.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/tensor/elementwise.h>
#include <lockstep/tensor/math.h>
#include <lockstep/tensor/matmul.h>
#include <lockstep/tensor/rows.h>
#include <lockstep/tensor/tensor.h>

namespace lockstep {

// Moving elements. A conversion to an integer rounds toward zero, and throws Error for a value that
// does not fit.

/// The source comes first. Broadcasts `in` to the shape of `out`, and converts it to that dtype.
View copy(const ConstView& in, const View& out);

/// Every element becomes `value`.
View fill(const View& out, double value);

/// Each makes a packed copy, even if `x` has that dtype or device already.
Tensor clone(const ConstView& x);
Tensor cast(const ConstView& x, DType dtype);
Tensor to(const ConstView& x, Device device);

/// Joins arrays that have one dtype and differ in no axis but `axis`.
Tensor concatenate(const std::vector<ConstView>& parts, int axis = 0);

/// Row i of `out` becomes row `indices[i]` of `in`, converted. `indices` is int64, with one axis,
/// and may be on the CPU whatever the others' device.
View take_rows(const ConstView& in, const ConstView& indices, const View& out);

/// Row i of `out`, [n, classes], becomes 1 at `labels[i]` and 0 elsewhere. `labels` is int64, [n].
View one_hot(const ConstView& labels, const View& out);

/// Whether dtype, shape and every element are the same. NaN equals nothing.
bool equal(const ConstView& a, const ConstView& b);

/// A hash of the bytes, as 16 hex digits. The hash of a model's weights is called its digest.
std::string fingerprint(const ConstBuffer& buffer);

// Elementwise, with broadcasting. `map` takes any other formula.

Tensor operator+(const ConstView& a, const ConstView& b);
Tensor operator-(const ConstView& a, const ConstView& b);
Tensor operator*(const ConstView& a, const ConstView& b);
Tensor operator/(const ConstView& a, const ConstView& b);
Tensor operator+(const ConstView& a, float b);
Tensor operator-(const ConstView& a, float b);
Tensor operator*(const ConstView& a, float b);
Tensor operator/(const ConstView& a, float b);
Tensor operator+(float a, const ConstView& b);
Tensor operator-(float a, const ConstView& b);
Tensor operator*(float a, const ConstView& b);
Tensor operator/(float a, const ConstView& b);
Tensor operator-(const ConstView& x);

void operator+=(const View& a, const ConstView& b);
void operator-=(const View& a, const ConstView& b);
void operator*=(const View& a, const ConstView& b);
void operator/=(const View& a, const ConstView& b);
void operator+=(const View& a, float b);
void operator-=(const View& a, float b);
void operator*=(const View& a, float b);
void operator/=(const View& a, float b);

Tensor abs(const ConstView& x);
Tensor exp(const ConstView& x);
Tensor log(const ConstView& x);
Tensor sqrt(const ConstView& x);
Tensor tanh(const ConstView& x);

// Reductions, of everything or along one axis. The order of additions depends on the shape alone.
// NaN propagates. Of no elements, `min`, `max` and `argmax` throw Error and `mean` is NaN.
// An `out` has the shape of `x` without the axis, or with a length of 1 there.

float sum(const ConstView& x);
float mean(const ConstView& x);
float min(const ConstView& x);
float max(const ConstView& x);
float norm(const ConstView& x);                  ///< The square root of the sum of squares.
View norm(const ConstView& x, const View& out);  ///< Into one element.

Tensor sum(const ConstView& x, int axis);
Tensor mean(const ConstView& x, int axis);
Tensor min(const ConstView& x, int axis);
Tensor max(const ConstView& x, int axis);
View sum(const ConstView& x, int axis, const View& out);
View mean(const ConstView& x, int axis, const View& out);
View min(const ConstView& x, int axis, const View& out);
View max(const ConstView& x, int axis, const View& out);
View norm(const ConstView& x, int axis, const View& out);

/// The int64 position of the first largest element, or of the first NaN.
Tensor argmax(const ConstView& x, int axis);

/// The widest vector instructions that Lockstep uses on this CPU: "avx512", "avx2", "neon" or
/// "none". All give the same bits, but with "none" `matmul` is very slow. The variable
/// LOCKSTEP_VECTORS can choose narrower ones.
std::string_view vector_instructions();

}  // namespace lockstep

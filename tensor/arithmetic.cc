#include <cmath>
#include <functional>

#include <lockstep/tensor/ops.h>

namespace lockstep {
namespace {

// These get names of this file's own. Otherwise the linker could take a program's copy of a loop
// over std::plus, which may not be optimised, in place of the one that is compiled here.
struct Add : std::plus<> {};
struct Subtract : std::minus<> {};
struct Multiply : std::multiplies<> {};
struct Divide : std::divides<> {};
struct Negate : std::negate<> {};

struct Abs {
  LOCKSTEP_FORMULA float operator()(float x) const { return std::abs(x); }
};
struct Exp {
  LOCKSTEP_FORMULA float operator()(float x) const { return math::exp(x); }
};
struct Log {
  LOCKSTEP_FORMULA float operator()(float x) const { return math::log(x); }
};
struct Sqrt {
  LOCKSTEP_FORMULA float operator()(float x) const { return std::sqrt(x); }
};
struct Tanh {
  LOCKSTEP_FORMULA float operator()(float x) const { return math::tanh(x); }
};

template <class Functor>
struct WithLeft {
  float a;
  LOCKSTEP_FORMULA float operator()(float b) const { return Functor{}(a, b); }
};

template <class Functor>
struct WithRight {
  float b;
  LOCKSTEP_FORMULA float operator()(float a) const { return Functor{}(a, b); }
};

template <class Functor>
Tensor mapped(Functor functor, const ConstView& x) {
  Tensor out = Tensor::empty(x.shape(), x.device());
  map(functor, out, x);
  return out;
}

template <class Functor>
Tensor mapped(Functor functor, const ConstView& a, const ConstView& b) {
  Tensor out = Tensor::empty(broadcast_shape(a.shape(), b.shape()), a.device());
  map(functor, out, a, b);
  return out;
}

}  // namespace

Tensor operator+(const ConstView& a, const ConstView& b) { return mapped(Add{}, a, b); }
Tensor operator-(const ConstView& a, const ConstView& b) { return mapped(Subtract{}, a, b); }
Tensor operator*(const ConstView& a, const ConstView& b) { return mapped(Multiply{}, a, b); }
Tensor operator/(const ConstView& a, const ConstView& b) { return mapped(Divide{}, a, b); }

Tensor operator+(const ConstView& a, float b) { return mapped(WithRight<Add>{b}, a); }
Tensor operator-(const ConstView& a, float b) { return mapped(WithRight<Subtract>{b}, a); }
Tensor operator*(const ConstView& a, float b) { return mapped(WithRight<Multiply>{b}, a); }
Tensor operator/(const ConstView& a, float b) { return mapped(WithRight<Divide>{b}, a); }

Tensor operator+(float a, const ConstView& b) { return mapped(WithLeft<Add>{a}, b); }
Tensor operator-(float a, const ConstView& b) { return mapped(WithLeft<Subtract>{a}, b); }
Tensor operator*(float a, const ConstView& b) { return mapped(WithLeft<Multiply>{a}, b); }
Tensor operator/(float a, const ConstView& b) { return mapped(WithLeft<Divide>{a}, b); }

void operator+=(const View& a, const ConstView& b) { map(Add{}, a, a, b); }
void operator-=(const View& a, const ConstView& b) { map(Subtract{}, a, a, b); }
void operator*=(const View& a, const ConstView& b) { map(Multiply{}, a, a, b); }
void operator/=(const View& a, const ConstView& b) { map(Divide{}, a, a, b); }

void operator+=(const View& a, float b) { map(WithRight<Add>{b}, a, a); }
void operator-=(const View& a, float b) { map(WithRight<Subtract>{b}, a, a); }
void operator*=(const View& a, float b) { map(WithRight<Multiply>{b}, a, a); }
void operator/=(const View& a, float b) { map(WithRight<Divide>{b}, a, a); }

Tensor operator-(const ConstView& x) { return mapped(Negate{}, x); }
Tensor abs(const ConstView& x) { return mapped(Abs{}, x); }
Tensor exp(const ConstView& x) { return mapped(Exp{}, x); }
Tensor log(const ConstView& x) { return mapped(Log{}, x); }
Tensor sqrt(const ConstView& x) { return mapped(Sqrt{}, x); }
Tensor tanh(const ConstView& x) { return mapped(Tanh{}, x); }

}  // namespace lockstep

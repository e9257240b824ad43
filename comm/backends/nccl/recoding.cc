#include "comm/backends/nccl/recoding.h"

#include <cmath>
#include <cstring>
#include <limits>

#include "base/gpu/memory.h"
#include "base/numbers.h"

namespace lockstep::detail {
namespace {

template <class T>
using Key = std::conditional_t<std::is_same_v<T, double>, std::int64_t, std::int32_t>;

/// A negative float's bits count the wrong way. Flipping them is its own inverse.
template <class Bits>
LOCKSTEP_FORMULA Bits flip_if_negative(Bits bits) {
  return bits < 0 ? bits ^ std::numeric_limits<Bits>::max() : bits;
}

template <class T>
struct ToKey {
  const T* in;
  Key<T>* out;
  Key<T> key_of_nan;  // Both extremes are the bits of a NaN.

  LOCKSTEP_FORMULA void operator()(std::int64_t i) const {
    const auto number = as_number(in[i]);
    Key<T> bits = 0;
    memcpy(&bits, &number, sizeof(bits));
    out[i] = std::isnan(number) ? key_of_nan : flip_if_negative(bits);
  }
};

template <class T>
struct FromKey {
  const Key<T>* in;
  T* out;

  LOCKSTEP_FORMULA void operator()(std::int64_t i) const {
    const Key<T> bits = flip_if_negative(in[i]);
    Wide<T> number = 0;
    memcpy(&number, &bits, sizeof(number));
    out[i] = from_number<T>(number);
  }
};

template <class T>
struct Widen {
  const T* in;
  Wide<T>* out;

  LOCKSTEP_FORMULA void operator()(std::int64_t i) const { out[i] = as_number(in[i]); }
};

template <class T>
struct Divide {
  const Wide<T>* in;
  T* out;
  Wide<T> divisor;

  LOCKSTEP_FORMULA void operator()(std::int64_t i) const {
    out[i] = from_number<T>(in[i] / divisor);
  }
};

constexpr gpu::Stream stream = gpu::Stream::comm;

}  // namespace

DType dtype_to_reduce(DType dtype, ReduceOp op) {
  return with_element_type(dtype, [&]<class T>(T) {
    if (op == ReduceOp::mean) return dtype_of<Wide<T>>;
    const bool compares = op == ReduceOp::min || op == ReduceOp::max;
    return compares && !std::is_integral_v<T> ? dtype_of<Key<T>> : dtype;
  });
}

void encode(const ConstBuffer& plain, ReduceOp op, const Buffer& coded) {
  if (plain.dtype() == coded.dtype()) return transfer(plain, coded, stream);
  with_element_type(plain.dtype(), [&]<class T>(T) {
    if (op == ReduceOp::mean) {
      gpu::launch(plain.elements(), Widen<T>{plain.data<T>(), coded.data<Wide<T>>()}, stream);
    } else if constexpr (!std::is_integral_v<T>) {
      using Limits = std::numeric_limits<Key<T>>;
      const Key<T> winner = op == ReduceOp::max ? Limits::max() : Limits::min();
      gpu::launch(plain.elements(), ToKey<T>{plain.data<T>(), coded.data<Key<T>>(), winner},
                  stream);
    }
  });
}

void decode(const ConstBuffer& coded, ReduceOp op, int members, const Buffer& plain) {
  if (plain.dtype() == coded.dtype() && op != ReduceOp::mean) return transfer(coded, plain, stream);
  with_element_type(plain.dtype(), [&]<class T>(T) {
    if (op == ReduceOp::mean) {
      const Divide<T> divide{coded.data<Wide<T>>(), plain.data<T>(), static_cast<Wide<T>>(members)};
      gpu::launch(plain.elements(), divide, stream);
    } else if constexpr (!std::is_integral_v<T>) {
      gpu::launch(plain.elements(), FromKey<T>{coded.data<Key<T>>(), plain.data<T>()}, stream);
    }
  });
}

}  // namespace lockstep::detail

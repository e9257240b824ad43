#include "comm/group/reduction.h"

#include <cmath>
#include <cstring>
#include <type_traits>

#include "comm/numbers.h"

namespace lockstep::detail {
namespace {

template <ReduceOp Op, class T>
T combine(T a, T b) {
  if constexpr (!std::is_arithmetic_v<T>) {
    return T(combine<Op>(static_cast<float>(a), static_cast<float>(b)));
  } else if constexpr (Op == ReduceOp::min) {
    return a < b || std::isnan(a) ? a : b;
  } else if constexpr (Op == ReduceOp::max) {
    return a > b || std::isnan(a) ? a : b;
  } else {
    // Unsigned arithmetic wraps where signed would be undefined.
    using Safe = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
    const auto x = static_cast<Safe>(static_cast<Wide<T>>(a));
    const auto y = static_cast<Safe>(static_cast<Wide<T>>(b));
    return static_cast<T>(Op == ReduceOp::product ? x * y : x + y);
  }
}

template <ReduceOp Op, class T>
void combine_all(void* out, const void* a, const void* b, std::size_t elements) {
  for (std::size_t i = 0; i < elements; ++i) {
    static_cast<T*>(out)[i] = combine<Op>(static_cast<const T*>(a)[i], static_cast<const T*>(b)[i]);
  }
}

}  // namespace

Combiner combiner_for(DType dtype, ReduceOp op) {
  return with_element_type(dtype, [op]<class T>(T) -> Combiner {
    if (op == ReduceOp::product) return combine_all<ReduceOp::product, T>;
    if (op == ReduceOp::min) return combine_all<ReduceOp::min, T>;
    if (op == ReduceOp::max) return combine_all<ReduceOp::max, T>;
    return combine_all<ReduceOp::sum, T>;
  });
}

DType dtype_for_mean(DType dtype) {
  return with_element_type(dtype, []<class T>(T) { return dtype_of<Wide<T>>; });
}

void widen(const ConstBuffer& in, const Buffer& wide) {
  with_element_type(in.dtype(), [&]<class T>(T) {
    const T* from = in.data<T>();
    auto* to = wide.data<Wide<T>>();
    for (std::int64_t i = 0; i < in.elements(); ++i) to[i] = static_cast<Wide<T>>(from[i]);
  });
}

void divide(const ConstBuffer& sum, int count, const Buffer& out) {
  with_element_type(out.dtype(), [&]<class T>(T) {
    const auto* from = sum.data<Wide<T>>();
    T* to = out.data<T>();
    const auto divisor = static_cast<Wide<T>>(count);
    for (std::int64_t i = 0; i < out.elements(); ++i) to[i] = static_cast<T>(from[i] / divisor);
  });
}

void copy_bytes(const ConstBuffer& in, const Buffer& out) {
  if (in.bytes() > 0 && in.data() != out.data()) std::memcpy(out.data(), in.data(), in.bytes());
}

}  // namespace lockstep::detail

// Kernels that are more than a `map`, written once for the CPU and the GPU.
#pragma once

#include <lockstep/base/detail/vectorised.h>
#include <lockstep/base/range.h>
#include <lockstep/tensor/ops.h>

#include "base/errors.h"
#include "tensor/kernels/product.h"

/// Before a loop whose passes touch different elements. The compiler cannot know that.
#if defined(__clang__) || defined(__CUDACC__)
#define LOCKSTEP_INDEPENDENT
#else
#define LOCKSTEP_INDEPENDENT _Pragma("GCC ivdep")
#endif

namespace lockstep::nn {

// `map` must not use AVX-512, which would let a user's compiler fuse multiplies with adds. The
// library's own files are compiled so that it cannot.
#ifdef __x86_64__
template <class Loop>
[[gnu::target("avx512f,avx512vl,avx512dq"), gnu::flatten]] void run_with_avx512(const Loop& loop) {
  loop();
}
#endif

/// Throws unless they are packed float32.
inline const float* elements_of(const ConstView& x) { return ConstBuffer(x).data<float>(); }

/// The same for the gradient of an output of that shape. A kernel would read beyond a smaller one.
inline const float* gradient_for(const Shape& output, const ConstView& gradient) {
  if (gradient.shape() != output) {
    detail::bad_argument("a layer's output has shape {}, but its gradient has shape {}",
                         to_string(output), to_string(gradient.shape()));
  }
  return elements_of(gradient);
}

template <class Work>
struct OneColumn {
  Work work;
  std::int64_t columns;

  LOCKSTEP_FORMULA void operator()(std::int64_t i) const {
    work(i / columns, i % columns, (i % columns) + 1);
  }
};

/// Calls `work(row, begin, end)` for spans of columns that together cover all rows, in any order.
/// The CPU takes a whole row at once, with vectors. A GPU gives each column a thread.
template <class Work>
void for_each_span(Device device, std::int64_t rows, std::int64_t columns, Work work) {
  if (device == Device::cuda)
    return detail::gpu::launch(rows * columns, OneColumn<Work>{work, columns});
  const auto loop = [&] {
    const Work own = work;  // The compiler then knows that no store changes its fields.
    for (std::int64_t row = 0; row < rows; ++row) own(row, 0, columns);
  };
#ifdef __x86_64__
  static const bool has_avx512 = vector_instructions() == "avx512";
  if (has_avx512) return run_with_avx512(loop);
#endif
  detail::run_vectorised(loop);
}

template <class Work>
struct WholeRow {
  Work work;

  LOCKSTEP_FORMULA void operator()(std::int64_t row, std::int64_t, std::int64_t) const {
    work(row);
  }
};

/// Calls `work(row)` for each row, in any order.
template <class Work>
void for_each_row(Device device, std::int64_t rows, Work work) {
  for_each_span(device, rows, 1, WholeRow<Work>{work});
}

inline constexpr int sum_lanes = 16;

template <class Combine>
LOCKSTEP_FORMULA float fold_lanes(float (&lanes)[sum_lanes], Combine combine) {
  for (int j = 0; j < 8; ++j) lanes[j] = combine(lanes[j], lanes[j + 8]);
  for (int j = 0; j < 4; ++j) lanes[j] = combine(lanes[j], lanes[j + 4]);
  return combine(combine(lanes[0], lanes[2]), combine(lanes[1], lanes[3]));
}

/// Combines `value(i)` for i from `begin` up to `end`, in the order of one run of a `sum`.
template <class Combine, class Value>
LOCKSTEP_FORMULA float fold_run(std::int64_t begin, std::int64_t end, float start, Combine combine,
                                Value value) {
  float lanes[sum_lanes];
  for (float& lane : lanes) lane = start;
  std::int64_t i = begin;
  for (; i + sum_lanes <= end; i += sum_lanes) {
#if !defined(__clang__) && !defined(__CUDACC__)
#pragma GCC unroll 1  // Unrolled first, the lanes would not become a vector.
#endif
    for (int lane = 0; lane < sum_lanes; ++lane)
      lanes[lane] = combine(lanes[lane], value(i + lane));
  }
  for (int lane = 0; i + lane < end; ++lane) lanes[lane] = combine(lanes[lane], value(i + lane));
  return fold_lanes(lanes, combine);
}

/// The `sum` of docs/arithmetic.md, of `value(i)` for i from `begin` up to `end`. Each level adds
/// up to 256 results of the level below.
template <int Level = 3, class Value>
LOCKSTEP_FORMULA float sum_of(std::int64_t begin, std::int64_t end, Value value) {
  static_assert(detail::run_length == 1 << 8);
  const auto plus = [](float a, float b) { return a + b; };
  if constexpr (Level == 0) {
    return fold_run(begin, end, 0, plus, value);
  } else {
    constexpr std::int64_t below = std::int64_t{1} << (8 * Level);
    float lanes[sum_lanes];
    for (std::int64_t i = begin, count = 0;; i += below, ++count) {
      const float part = sum_of<Level - 1>(i, end - i < below ? end : i + below, value);
      if (end - begin <= below) return part;
      for (int lane = 0; count == 0 && lane < sum_lanes; ++lane) lanes[lane] = 0;
      lanes[count % sum_lanes] += part;
      if (i + below >= end) return fold_lanes(lanes, plus);
    }
  }
}

}  // namespace lockstep::nn

// The order of a sum, as docs/arithmetic.md gives it, written once for both devices.
//
// Element i of a run goes to lane i mod 16. Then the upper half of the lanes is folded onto the
// lower half, again and again. On the CPU, one thread holds all the lanes in its vectors. On a GPU,
// 16 threads hold one lane each, so that they read side by side.
#pragma once

#include <lockstep/base/detail/kernel.h>

#include "tensor/kernels/product.h"

#ifdef __CUDACC__
#pragma nv_diag_suppress 1675  // nvcc does not know GCC's pragmas, but hands them on.
#endif

namespace lockstep::detail {

inline constexpr int lane_count = 16;

/// Swaps a value with the thread of the same row whose number differs in that bit.
template <class T>
LOCKSTEP_FORMULA T swap_with_thread([[maybe_unused]] int bit, T value) {
#ifdef LOCKSTEP_RUNS_KERNELS
  // A warp has two rows, which need not be equally long.
  return __shfl_xor_sync(0xFFFFU << (threadIdx.x & lane_count), value, bit);
#else
  return value;  // Only a kernel has such threads.
#endif
}

/// One of the `Threads` threads that share a row. Its own elements of the row are those from
/// `first` on, `step` apart. All of the threads must make the same calls, and all get the result.
template <int Threads>
struct Lanes {
  static constexpr int step = Threads;
  int first = 0;

  /// Combines `value(i)` for i from `begin` up to `end`, in the order of one run.
  template <class T, class Combine, class Value>
  LOCKSTEP_FORMULA T fold_run(std::int64_t begin, std::int64_t end, const T& start, Combine combine,
                              Value value) const {
    T own[held];
    for (T& lane : own) lane = start;
    std::int64_t i = begin + first;
    for (; i + (lane_count - step) < end; i += lane_count) {
#if !defined(__clang__) && !defined(__CUDA_ARCH__)
#pragma GCC unroll 1  // Unrolled first, the lanes would not become a vector.
#endif
      for (int j = 0; j < held; ++j) own[j] = combine(own[j], value(i + (std::int64_t{j} * step)));
    }
    for (int j = 0; j < held - 1; ++j) {
      if (i + (std::int64_t{j} * step) < end)
        own[j] = combine(own[j], value(i + (std::int64_t{j} * step)));
    }
    return fold<lane_count / 2>(own, combine);
  }

  /// The `sum` of `value(i)` for i from `begin` up to `end`. Each level adds up to 256 results of
  /// the level below.
  template <int Level = 3, class Value>
  LOCKSTEP_FORMULA float sum(std::int64_t begin, std::int64_t end, Value value) const {
    static_assert(run_length == 1 << 8);
    const auto plus = [](float a, float b) { return a + b; };
    if constexpr (Level == 0) {
      return fold_run(begin, end, 0.0F, plus, value);
    } else {
      constexpr std::int64_t below = std::int64_t{1} << (8 * Level);
      float own[held];
      for (std::int64_t i = begin, count = 0;; i += below, ++count) {
        const float part = sum<Level - 1>(i, end - i < below ? end : i + below, value);
        if (end - begin <= below) return part;
        for (int j = 0; count == 0 && j < held; ++j) own[j] = 0;
        if (count % step == first) own[count / step % held] += part;
        if (i + below >= end) return fold<lane_count / 2>(own, plus);
      }
    }
  }

 private:
  static constexpr int held = lane_count / Threads;

  template <int Half, class T, class Combine>
  LOCKSTEP_FORMULA T fold(T (&own)[held], Combine combine) const {
    if constexpr (Half >= step) {
      for (int j = 0; j < Half / step; ++j) own[j] = combine(own[j], own[j + (Half / step)]);
    } else {
      const T other = swap_with_thread(Half, own[0]);
      own[0] = (first & Half) == 0 ? combine(own[0], other) : combine(other, own[0]);
    }
    if constexpr (Half == 1) {
      return own[0];
    } else {
      return fold<Half / 2>(own, combine);
    }
  }
};

template <class Work>
struct OneLaneEach {
  Work work;

  LOCKSTEP_FORMULA void operator()(std::int64_t i) const {
    work(i / lane_count, Lanes<lane_count>{static_cast<int>(i % lane_count)});
  }
};

/// Queues `work(row, lanes)` for each row on the GPU, which gives it a thread for each lane.
template <class Work>
void launch_rows(std::int64_t rows, Work work) {
  gpu::launch(rows * lane_count, OneLaneEach<Work>{work});
}

}  // namespace lockstep::detail

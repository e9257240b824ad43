// Kernels that are more than a `map`, written once for the CPU and the GPU. LayerNorm, softmax and
// pooling are made of these. As with `map`, the work is a functor that holds only plain values and
// pointers, and whose `operator()` is marked with LOCKSTEP_FORMULA.
//
// A sum over a row has the order that docs/arithmetic.md gives. Element i of a run goes to lane
// i mod 16. Then the upper half of the lanes is added to the lower half, again and again. On the
// CPU, one thread holds all the lanes in its vectors. On a GPU, 16 threads hold one lane each, so
// that they read side by side.
#pragma once

#include <cstdint>

#include <lockstep/base/buffer.h>
#include <lockstep/base/detail/kernel.h>
#include <lockstep/base/detail/vectorised.h>
#include <lockstep/tensor/math.h>

/// Put this before a loop whose passes touch different elements, so that it can use vectors.
#if defined(__clang__) || defined(__CUDACC__)
#define LOCKSTEP_INDEPENDENT
#else
#define LOCKSTEP_INDEPENDENT _Pragma("GCC ivdep")
#endif

#ifdef __CUDACC__
#pragma nv_diagnostic push
#pragma nv_diag_suppress 1675  // nvcc does not know GCC's pragmas, but hands them on.
#endif

namespace lockstep {

inline constexpr int lane_count = 16;

/// One of the `Threads` threads that share a row. Its own elements of the row are those from
/// `first` on, `step` apart. All of the threads must make the same calls, and all get the result.
template <int Threads>
struct Lanes {
  static constexpr int step = Threads;
  int first = 0;

  /// Combines `value(i)` for i from `begin` up to `end`, in the order of one run. Each lane begins
  /// with `start`. Use it to find a largest element or the like.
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

  /// Adds `value(i)` for i from `begin` up to `end`, with the bits that `lockstep::sum` gives.
  /// Leave `Level` to its default: each level adds up to 256 results of the level below.
  template <int Level = 3, class Value>
  LOCKSTEP_FORMULA float sum(std::int64_t begin, std::int64_t end, Value value) const {
    static_assert(detail::run_length == 1 << 8);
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

  /// Swaps a value with the thread of the same row whose number differs in that bit.
  template <class T>
  LOCKSTEP_FORMULA static T swap_with_thread([[maybe_unused]] int bit, T value) {
#ifdef LOCKSTEP_RUNS_KERNELS
    // A warp has two rows, which need not be equally long.
    return __shfl_xor_sync(0xFFFFU << (threadIdx.x & lane_count), value, bit);
#else
    return value;  // Only a kernel has such threads.
#endif
  }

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

namespace detail {

// What one thread of a GPU does in `for_each_row`, and in `for_each_span`.

template <class Work>
struct OneLaneEach {
  Work work;

  LOCKSTEP_FORMULA void operator()(std::int64_t i) const {
    work(i / lane_count, Lanes<lane_count>{static_cast<int>(i % lane_count)});
  }
};

template <class Work>
struct OneColumnEach {
  Work work;
  std::int64_t columns;

  LOCKSTEP_FORMULA void operator()(std::int64_t i) const {
    work(i / columns, i % columns, (i % columns) + 1);
  }
};

template <class Work>
void run_rows_on_cpu(std::int64_t rows, const Work& work) {
  run_vectorised<VectorSet::avx512>([&] {
    const Work own = work;  // The compiler then knows that no store changes its fields.
    for (std::int64_t row = 0; row < rows; ++row) own(row);
  });
}

}  // namespace detail

inline namespace LOCKSTEP_KERNEL_ABI {

/// Calls `work(row, lanes)` for each row, in any order. Take `lanes` as `auto`, since it is a
/// different Lanes on each device. A thread may write only its own elements of the row, and a
/// result for the whole row only if `lanes.first` is 0. This divides each row by its sum:
///
///     const float* const x = input + row * width;
///     const float total = lanes.sum(0, width, [=](std::int64_t i) { return x[i]; });
///     for (std::int64_t i = lanes.first; i < width; i += lanes.step)
///       output[row * width + i] = x[i] / total;
template <class Work>
void for_each_row(Device device, std::int64_t rows, Work work) {
  if (device == Device::cuda)
    return detail::gpu::launch(rows * lane_count, detail::OneLaneEach<Work>{work});
  detail::run_rows_on_cpu(rows, [work](std::int64_t row) { work(row, Lanes<1>{}); });
}

/// Calls `work(row, begin, end)` for spans of columns that together cover all rows, in any order.
/// The CPU takes a whole row at once, with vectors. A GPU gives each column a thread. So use it
/// where no column depends on another.
template <class Work>
void for_each_span(Device device, std::int64_t rows, std::int64_t columns, Work work) {
  if (device == Device::cuda)
    return detail::gpu::launch(rows * columns, detail::OneColumnEach<Work>{work, columns});
  detail::run_rows_on_cpu(rows, [work, columns](std::int64_t row) { work(row, 0, columns); });
}

}  // namespace LOCKSTEP_KERNEL_ABI
}  // namespace lockstep

#ifdef __CUDACC__
#pragma nv_diagnostic pop
#endif

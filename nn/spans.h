// Kernels that are more than a `map`, written once for the CPU and the GPU.
#pragma once

#include <lockstep/base/detail/vectorised.h>
#include <lockstep/base/range.h>
#include <lockstep/tensor/ops.h>

#include "base/errors.h"
#include "tensor/kernels/lanes.h"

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

/// Calls `work(row)` for each row on the CPU, with the widest vectors that it has.
template <class Work>
void run_rows(std::int64_t rows, const Work& work) {
  const auto loop = [&] {
    const Work own = work;  // The compiler then knows that no store changes its fields.
    for (std::int64_t row = 0; row < rows; ++row) own(row);
  };
#ifdef __x86_64__
  static const bool has_avx512 = vector_instructions() == "avx512";
  if (has_avx512) return run_with_avx512(loop);
#endif
  detail::run_vectorised(loop);
}

/// Calls `work(row, begin, end)` for spans of columns that together cover all rows, in any order.
/// The CPU takes a whole row at once, with vectors. A GPU gives each column a thread.
template <class Work>
void for_each_span(Device device, std::int64_t rows, std::int64_t columns, Work work) {
  if (device == Device::cuda)
    return detail::gpu::launch(rows * columns, OneColumn<Work>{work, columns});
  run_rows(rows, [work, columns](std::int64_t row) { work(row, 0, columns); });
}

/// Calls `work(row, lanes)` for each row, in any order. `lanes` tells which of the row's elements
/// are the calling thread's, and sums over the whole row.
template <class Work>
void for_each_row(Device device, std::int64_t rows, Work work) {
  if (device == Device::cuda) return detail::launch_rows(rows, work);
  run_rows(rows, [work](std::int64_t row) { work(row, detail::Lanes<1>{}); });
}

}  // namespace lockstep::nn

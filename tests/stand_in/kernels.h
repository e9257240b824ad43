// Put before each source that nvcc would compile, this lets a C++ compiler make its kernels.
#pragma once

#include <cstddef>
#include <cstdint>

#include <cuda_runtime_api.h>

#define LOCKSTEP_HAS_KERNELS

// NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses): they are CUDA's.
#undef __global__
#define __global__
#undef __grid_constant__
#define __grid_constant__ &
// NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses)

// One kernel runs at a time, and one of its threads.
inline uint3 threadIdx;
inline uint3 blockIdx;
inline dim3 blockDim;
inline dim3 gridDim;

namespace stand_in {

using Kernel = void (*)(std::int64_t count, const void* work);

cudaError_t launch(Kernel kernel, dim3 grid, dim3 block, std::int64_t count, const void* work,
                   std::size_t work_bytes, cudaStream_t stream);

}  // namespace stand_in

template <class Work>
cudaError_t cudaLaunchKernel(void (*kernel)(std::int64_t, const Work&), dim3 grid, dim3 block,
                             void** arguments, std::size_t /*shared_bytes*/, cudaStream_t stream) {
  static_assert(__is_trivially_copyable(Work), "a kernel's arguments are copied as bytes");
  Work work = *static_cast<Work*>(arguments[1]);
#if __has_builtin(__builtin_clear_padding)
  __builtin_clear_padding(&work);  // Or what lay there might be taken for a pointer.
#endif
  // A reference is passed as a pointer.
  return stand_in::launch(reinterpret_cast<stand_in::Kernel>(reinterpret_cast<void (*)()>(kernel)),
                          grid, block, *static_cast<std::int64_t*>(arguments[0]), &work,
                          sizeof(work), stream);
}

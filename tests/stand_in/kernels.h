// Put before each source that nvcc would compile, this lets a C++ compiler make its kernels.
#pragma once

#include <coroutine>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <vector>

#include <cuda_runtime_api.h>

#define LOCKSTEP_HAS_KERNELS

// NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses): they are CUDA's.
#undef __global__
#define __global__
#undef __grid_constant__
#define __grid_constant__ &
#undef __launch_bounds__
#define __launch_bounds__(threads)
#undef __shared__
#define __shared__ static
#define __syncthreads() \
  co_await stand_in::Barrier { __LINE__ }
// NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses)

// One block runs at a time, and one of its threads.
inline uint3 threadIdx;
inline uint3 blockIdx;
inline dim3 blockDim;
inline dim3 gridDim;

namespace stand_in {

// A kernel with a barrier is a coroutine. Each thread runs alone to its next barrier, which is the
// worst order that a GPU may choose. So if a barrier is missing, the results are wrong every time.

struct WaitingThread {
  std::coroutine_handle<> handle;
  unsigned index;
  int line;
};

inline std::vector<WaitingThread> waiting_threads;
inline int line_of_dropped_barrier = 0;

struct Barrier {
  int line;

  bool await_ready() const { return line == line_of_dropped_barrier; }
  void await_suspend(std::coroutine_handle<> handle) const {
    waiting_threads.push_back({handle, threadIdx.x, line});
  }
  void await_resume() const {}
};

struct Thread {
  void get_return_object() {}
  std::suspend_never initial_suspend() { return {}; }
  std::suspend_never final_suspend() noexcept { return {}; }
  void return_void() {}
  void unhandled_exception() { std::terminate(); }
};

using Kernel = void (*)(std::int64_t count, const void* work);

cudaError_t launch(Kernel kernel, dim3 grid, dim3 block, std::int64_t count, const void* work,
                   std::size_t work_bytes, cudaStream_t stream);

}  // namespace stand_in

template <class Work>
// NOLINTNEXTLINE(bugprone-std-namespace-modification): this is how a kernel becomes a coroutine.
struct std::coroutine_traits<void, std::int64_t, const Work&> {
  using promise_type = stand_in::Thread;
};

template <class Work>
cudaError_t cudaLaunchKernel(void (*kernel)(std::int64_t, const Work&), dim3 grid, dim3 block,
                             void** arguments, std::size_t /*shared_bytes*/, cudaStream_t stream) {
  static_assert(__is_trivially_copyable(Work), "a kernel's arguments are copied as bytes");
  Work work = *static_cast<Work*>(arguments[1]);
#if __has_builtin(__builtin_clear_padding)
  // Or what lay there might be taken for a pointer. GCC 12 clears the wrong bytes after an array of
  // structs that is over 64 bytes long (its bug 115527), so no kernel's argument may have one.
  __builtin_clear_padding(&work);
#endif
  // A reference is passed as a pointer.
  return stand_in::launch(reinterpret_cast<stand_in::Kernel>(reinterpret_cast<void (*)()>(kernel)),
                          grid, block, *static_cast<std::int64_t*>(arguments[0]), &work,
                          sizeof(work), stream);
}

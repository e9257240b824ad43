// The one kernel, which calls a functor with every index. All GPU arithmetic but the matrix product
// is such a functor. Threads share nothing, so no result depends on how they are scheduled.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
/// Put this before a functor's `operator()`, and before the functions that it calls.
#define LOCKSTEP_FORMULA __host__ __device__
#define LOCKSTEP_HAS_KERNELS
#else
#define LOCKSTEP_FORMULA
#endif

// A template that launches means something else in a file that nvcc compiles. This inline namespace
// keeps the linker from taking one for the other.
#ifdef LOCKSTEP_HAS_KERNELS
#define LOCKSTEP_KERNEL_ABI with_kernels
#else
#define LOCKSTEP_KERNEL_ABI without_kernels
#endif

namespace lockstep::detail::gpu {

/// Work on one stream runs in order. Only an Event orders it against the other.
enum class Stream : std::uint8_t { compute, comm };

/// Its cudaStream_t. Also makes this rank's GPU the calling thread's current one.
void* handle_of(Stream stream);

/// Throws Error unless `status` is cudaSuccess.
void check_launch(int status);

[[noreturn]] void refuse_launch();

inline namespace LOCKSTEP_KERNEL_ABI {

#ifdef LOCKSTEP_HAS_KERNELS

template <class Work>
__global__ void for_each_index(std::int64_t count, Work const __grid_constant__ work) {
  const std::int64_t threads = std::int64_t{gridDim.x} * blockDim.x;
  for (std::int64_t i = (std::int64_t{blockIdx.x} * blockDim.x) + threadIdx.x; i < count;
       i += threads) {
    work(i);
  }
}

/// Queues `work(i)` for each i below `count`, in any order.
template <class Work>
void launch(std::int64_t count, Work work, Stream stream = Stream::compute) {
  static_assert(sizeof(work) <= 4000, "a kernel's arguments are limited to 4 KiB");
  if (count == 0) return;
  constexpr std::int64_t block = 256;
  constexpr std::int64_t most_blocks = 4096;  // Several for each multiprocessor of any GPU.
  const std::int64_t blocks =
      count < block * most_blocks ? (count + block - 1) / block : most_blocks;
  void* arguments[] = {&count, &work};
  check_launch(cudaLaunchKernel(for_each_index<Work>, dim3(static_cast<unsigned>(blocks)),
                                dim3(block), arguments, 0,
                                static_cast<cudaStream_t>(handle_of(stream))));
}

#else

template <class Work>
void launch(std::int64_t /*count*/, Work /*work*/, Stream /*stream*/ = Stream::compute) {
  refuse_launch();
}

#endif

}  // namespace LOCKSTEP_KERNEL_ABI
}  // namespace lockstep::detail::gpu

// The one kernel, which calls a functor with every index. All GPU arithmetic but the matrix product
// is such a functor. No two threads write one element, so no result depends on their schedule.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
/// Put this before a functor's `operator()`, and before the functions that it calls.
#define LOCKSTEP_FORMULA __host__ __device__
#define LOCKSTEP_HAS_KERNELS
#else
#define LOCKSTEP_FORMULA
#endif

// nvcc reads a file twice, and only one of those readings makes the GPU's code.
#if defined(__CUDA_ARCH__) || (defined(LOCKSTEP_HAS_KERNELS) && !defined(__CUDACC__))
#define LOCKSTEP_RUNS_KERNELS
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

/// The cudaStream_t that this thread computes on, or null for the default stream. Setting it puts
/// collectives in order with the work of another framework, such as PyTorch.
inline thread_local void* compute_stream = nullptr;

/// The cudaStream_t of `stream`. Also makes this rank's GPU the calling thread's current one.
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

/// Queues a kernel that takes a count and one argument.
template <class Kernel, class Argument>
void launch_blocks(Kernel kernel, std::int64_t blocks, int threads, std::int64_t count,
                   Argument argument, Stream stream = Stream::compute) {
  static_assert(sizeof(argument) <= 4000, "a kernel's arguments are limited to 4 KiB");
  void* arguments[] = {&count, &argument};
  check_launch(cudaLaunchKernel(kernel, dim3(static_cast<unsigned>(blocks)),
                                dim3(static_cast<unsigned>(threads)), arguments, 0,
                                static_cast<cudaStream_t>(handle_of(stream))));
}

/// Queues `work(i)` for each i below `count`, in any order. Neighbouring threads get neighbouring
/// indices.
template <class Work>
void launch(std::int64_t count, Work work, Stream stream = Stream::compute) {
  if (count == 0) return;
  constexpr std::int64_t block = 256;
  constexpr std::int64_t most_blocks = 4096;  // Several for each multiprocessor of any GPU.
  const std::int64_t blocks =
      count < block * most_blocks ? (count + block - 1) / block : most_blocks;
  launch_blocks(for_each_index<Work>, blocks, block, count, work, stream);
}

#else

template <class Work>
void launch(std::int64_t /*count*/, Work /*work*/, Stream /*stream*/ = Stream::compute) {
  refuse_launch();
}

#endif

}  // namespace LOCKSTEP_KERNEL_ABI
}  // namespace lockstep::detail::gpu

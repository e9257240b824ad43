// Put before each source that nvcc would compile, this lets a C++ compiler make its kernels.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>

#include <cuda_runtime_api.h>

#define LOCKSTEP_HAS_KERNELS

// NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses): they are CUDA's.
#undef __global__
#define __global__
#undef __device__
#define __device__
#undef __grid_constant__
#define __grid_constant__ &
#undef __launch_bounds__
#define __launch_bounds__(...)
#undef __shared__
#define __shared__ static
#define __syncthreads() stand_in::wait_for_block(__builtin_FILE(), __LINE__)
#define __shfl_xor_sync stand_in::shuffle
#define __pipeline_memcpy_async stand_in::copies[threadIdx.x].start
#define __pipeline_commit stand_in::copies[threadIdx.x].close_group
#define __pipeline_wait_prior stand_in::copies[threadIdx.x].wait
// NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses)

// One block runs at a time, and one of its threads.
inline uint3 threadIdx;
inline uint3 blockIdx;
inline dim3 blockDim;
inline dim3 gridDim;

namespace stand_in {

void wait_for_block(const char* file, int line);

/// Waits for the threads of the warp that `members` names. Returns the value of the one whose
/// number differs from the caller's in `bits`.
float shuffle(unsigned members, float value, int bits);

/// A thread's copies into shared memory. Each spoils its destination at once, and arrives only when
/// it is waited for. This is inline because a product makes a great many.
class Copies {
 public:
  void start(float* to, const float* from, std::size_t /*bytes*/) {
    pending_[started_++ % room] = {to, *from};
    *to = std::numeric_limits<float>::quiet_NaN();
  }

  void close_group() { group_ends_[groups_++ % group_ends_.size()] = started_; }

  void wait(std::size_t groups_to_leave) {
    if (groups_ <= groups_to_leave) return;
    const std::size_t end = group_ends_[(groups_ - groups_to_leave - 1) % group_ends_.size()];
    for (; arrived_ < end; ++arrived_)
      *pending_[arrived_ % room].to = pending_[arrived_ % room].value;
  }

  bool have_arrived() const { return arrived_ == started_; }

 private:
  struct Copy {
    float* to;
    float value;
  };
  static constexpr std::size_t room = 128;  ///< With more under way, some would stay spoiled.

  std::size_t started_ = 0;
  std::size_t arrived_ = 0;
  std::size_t groups_ = 0;
  std::array<std::size_t, 8> group_ends_{};
  std::array<Copy, room> pending_{};
};

inline constexpr std::size_t most_threads = 1024;
inline std::array<Copies, most_threads> copies;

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
  // Or what lay there might be taken for a pointer. GCC 12 clears the wrong bytes after an array of
  // structs that is over 64 bytes long (its bug 115527), so no kernel's argument may have one.
  __builtin_clear_padding(&work);
#endif
  // A reference is passed as a pointer.
  return stand_in::launch(reinterpret_cast<stand_in::Kernel>(reinterpret_cast<void (*)()>(kernel)),
                          grid, block, *static_cast<std::int64_t*>(arguments[0]), &work,
                          sizeof(work), stream);
}

// A stand-in for the CUDA runtime, cuBLAS and NCCL, for machines with no GPU. Tests link it in
// their place, and it runs the product's own kernels on the CPU. Where the real libraries forbid
// something it prints "stand-in: " and the rule, and aborts. It knows nothing of speed.
//
// It has four GPUs, of which CUDA_VISIBLE_DEVICES may leave fewer. This header is what a test can
// ask of it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace stand_in {

/// From now on `what` fails, once it has worked `successes` more times. STAND_IN_FAIL=what does the
/// same from the start. It is the name of a function, or one of:
///
///   driver, old driver, libnccl, libcublas    is missing, or too old
///   pools             the GPU has no memory pools
///   sharing           NCCL refuses ranks on one GPU, whatever is set
///   connecting        NCCL never finishes making a communicator
///   network           NCCL's work stops, with an error
///   silently          NCCL's work stops, with none
///   slow loading      a kernel's first launch blocks all of CUDA
///   slow events       cudaEventQuery takes half a second, as it may in a starved thread
void fail(const std::string& what, int successes = 0);

/// Kernels pass the `__syncthreads()` on that line of that file as if it were not there.
void drop_barrier(const std::string& file, int line);

// STAND_IN_NCCL=23003 gives NCCL that version, in place of its header's.

/// The calls that cost a real GPU the most. With STAND_IN_COUNTS=1, a process that has used the GPU
/// prints them on standard error as it exits.
struct Counts {
  int allocations = 0;  ///< Of device memory or pinned memory, from a pool or not.
  int host_waits = 0;   ///< Times that the host waited for all that it had queued on a stream.
  int launches = 0;     ///< Kernels, matrix products, copies and NCCL's groups.
};

Counts counts();

/// As many as an H100 has.
inline constexpr int multiprocessors = 132;

/// How well one launch suits a GPU. The reads are those of the GPU's main memory, and are estimated
/// from one warp, which is 32 threads that take each instruction together.
struct KernelShape {
  std::string name;
  std::int64_t blocks = 0;
  std::int64_t threads = 0;  ///< In all blocks together.
  std::int64_t reads = 0;    ///< By whole warps.

  /// Memory is fetched in sectors of 32 bytes. These reads touch over twice as many sectors as
  /// they would if neighbouring threads read neighbouring addresses.
  std::int64_t scattered_reads = 0;
};

/// From now on a launch computes nothing of use: it runs one warp, and notes its shape. So even a
/// large model takes only seconds. Reads are seen only in a program with
/// `stand_in_watched_kernels`.
void start_survey();

/// Those since the last call. Launches that differ only in their addresses count once.
std::vector<KernelShape> take_survey();

/// How often a function has been called.
int calls_of(const std::string& function);

/// Work runs only when the host waits for it, instead of also after a moment.
void run_only_when_awaited();

std::size_t queued_work();
void set_memory(std::size_t bytes);

}  // namespace stand_in

// A stand-in for the CUDA runtime, cuBLAS and NCCL, for machines with no GPU. Tests link it in
// their place, and it runs the product's own kernels on the CPU. Where the real libraries forbid
// something it prints "stand-in: " and the rule, and aborts. It knows nothing of speed.
//
// It has four GPUs, of which CUDA_VISIBLE_DEVICES may leave fewer. This header is what a test can
// ask of it.
#pragma once

#include <cstddef>
#include <string>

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

/// Kernels pass the `__syncthreads()` on that line of their source as if it were not there.
void drop_barrier(int line);

// STAND_IN_NCCL=23003 gives NCCL that version, in place of its header's.

/// The calls that cost a real GPU the most. With STAND_IN_COUNTS=1, a process that has used the GPU
/// prints them on standard error as it exits.
struct Counts {
  int allocations = 0;  ///< Of device memory or pinned memory, from a pool or not.
  int host_waits = 0;   ///< Times that the host waited for all that it had queued on a stream.
  int launches = 0;     ///< Kernels, matrix products, copies and NCCL's groups.
};

Counts counts();

/// How often a function has been called.
int calls_of(const std::string& function);

/// Work runs only when the host waits for it, instead of also after a moment.
void run_only_when_awaited();

std::size_t queued_work();
void set_memory(std::size_t bytes);

}  // namespace stand_in

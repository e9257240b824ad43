// A rank's GPU: the one whose number is its rank among those on its host, of the GPUs that
// CUDA_VISIBLE_DEVICES leaves. With fewer GPUs than ranks, the numbers wrap around.
//
// Work on it is queued on CUDA's legacy default stream, so a program's own kernels and copies there
// are in order with Lockstep's. A Tensor's memory is allocated and freed in that order too, so work
// on any other stream must be ordered against the default one by events.
#pragma once

#include <cstddef>

namespace lockstep {

/// How many GPUs this process can use. It is 0 with no driver, or in a build without CUDA.
int gpu_count();

/// Makes this rank's GPU the calling thread's current one, and returns its number. Call it before
/// CUDA code of your own. Throws an Error of kind `input` that says why if there is no GPU.
int use_gpu();

/// How many more bytes can be allocated on this rank's GPU.
std::size_t gpu_free_bytes();

/// Blocks until the GPU has done all that was queued, and throws Error if any of that failed. So
/// does every function that brings a result to the host.
void wait_for_gpu();

}  // namespace lockstep

#pragma once

namespace lockstep::detail::gpu {

/// The cudaStream_t that this thread computes on, or null for the default stream. Setting it puts
/// collectives in order with the work of another framework, such as PyTorch.
inline thread_local void* compute_stream = nullptr;

}  // namespace lockstep::detail::gpu

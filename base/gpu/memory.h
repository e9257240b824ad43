// Memory on either device, and copies between any two.
#pragma once

#include <memory>

#include <lockstep/base/buffer.h>

#include "base/gpu/runtime.h"

namespace lockstep::detail {

/// Memory for the compute stream, 256-byte aligned. Throws Error if there is not enough.
void* allocate_array(DType dtype, const Shape& shape, Device device);
void release_array(void* data, Device device);

/// Working memory that grows as needed and is kept, so that a warm loop allocates none.
class Scratch {
 public:
  /// On a GPU, only work on `stream` may use the memory.
  explicit Scratch(gpu::Stream stream = gpu::Stream::comm)
      : memory_(nullptr, {Device::cpu, stream}) {}

  /// Its contents are unspecified. Memory from earlier calls is this same memory, or gone.
  Buffer reserve(DType dtype, std::int64_t elements, Device device = Device::cpu);

 private:
  struct Release {
    Device device;
    gpu::Stream stream;
    void operator()(void* memory) const;
  };

  std::unique_ptr<void, Release> memory_;
  std::size_t bytes_ = 0;
};

/// Copies the bytes of `in` to `out`, unless they are the same memory, in order with `stream`.
///
/// Only a copy from the GPU to the host waits for the GPU. Host memory is never touched after the
/// call has returned.
void transfer(const ConstBuffer& in, const Buffer& out, gpu::Stream stream);

}  // namespace lockstep::detail

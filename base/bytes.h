// Copies within host memory.
#pragma once

#include <cstring>

#include <lockstep/base/buffer.h>

namespace lockstep::detail {

/// As memcpy, which on some processors is five times slower if the two addresses differ by just
/// over a multiple of 4096. Shared memory and a large vector do.
void stream_bytes(const std::byte* in, std::size_t bytes, std::byte* out);

/// Copies the bytes of `in` to `out`, unless they are the same memory.
inline void copy_bytes(const ConstBuffer& in, const Buffer& out) {
  if (in.bytes() > 0 && in.data() != out.data()) std::memcpy(out.data(), in.data(), in.bytes());
}

}  // namespace lockstep::detail

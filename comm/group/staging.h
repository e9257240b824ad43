// For backends that need a call's buffers in one piece of memory, or on the other device.
#pragma once

#include <vector>

#include "base/gpu/memory.h"
#include "comm/group/operation.h"

namespace lockstep::detail {

/// In elements, by member.
template <bool Writable>
std::vector<std::int64_t> lengths_of(const BasicParts<Writable>& parts, int size) {
  std::vector<std::int64_t> lengths(size);
  for (int member = 0; member < size; ++member)
    lengths[member] = parts.part(member, size).elements();
  return lengths;
}

template <bool Writable>
std::int64_t total_elements(const BasicParts<Writable>& parts, int size) {
  std::int64_t total = 0;
  for (int member = 0; member < size; ++member) total += parts.part(member, size).elements();
  return total;
}

/// Room for all of `parts`, end to end: their own memory if they lie so, and else scratch memory.
inline Buffer joined_or_scratch(const Parts& parts, int size, Scratch& scratch) {
  if (parts.list() == nullptr) return parts.flat();
  const Buffer& first = parts.list()->front();
  const std::int64_t elements = total_elements(parts, size);
  const auto* next = static_cast<const std::byte*>(first.data());
  for (const Buffer& part : *parts.list()) {
    if (part.data() != next) return scratch.reserve(first.dtype(), elements);
    next += part.bytes();
  }
  return {first.data(), first.dtype(), {elements}};
}

/// Lets a backend run an operation whose buffers are on the other device: GPU tensors on Gloo, or
/// host vectors on NCCL. The backend works on copies, which move in order with the comm stream.
class Staging {
 public:
  /// `operation` with all its buffers on `device`, and its inputs filled.
  const Operation& bring_to(Device device, const Operation& operation);

  /// After the backend has succeeded: copies the outputs to where the caller wants them.
  void bring_back(const Operation& operation) const;

 private:
  Operation staged_;
  Scratch inputs_;
  Scratch outputs_;
};

}  // namespace lockstep::detail

#pragma once

#include "comm/gpu/memory.h"
#include "comm/group/operation.h"

namespace lockstep::detail {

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

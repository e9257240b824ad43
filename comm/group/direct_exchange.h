#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include "comm/group/operation.h"

namespace lockstep::detail {

/// Up to `length` bytes from `offset`, which may be past the end.
template <class Byte>
std::span<Byte> piece_of(std::span<Byte> whole, std::size_t offset, std::size_t length) {
  return offset < whole.size() ? whole.subspan(offset, std::min(length, whole.size() - offset))
                               : std::span<Byte>();
}

/// Any collective on host memory, as bytes that each member sends straight to each other. The
/// backend carries them, whole or in pieces.
class DirectExchange {
 public:
  void plan(const Operation& call);

  std::span<const std::byte> sent_to(int member) const { return sent_[member]; }

  /// Writes the results of one piece, given where each other member's is. Reductions go in rank
  /// order. This member's own entry in `arrivals` is overwritten.
  void unpack(std::size_t offset, std::size_t length, std::span<const std::byte*> arrivals) const;

  /// Copies what this member sends to itself.
  void keep_own() const;

 private:
  int rank_ = 0;
  bool reduces_ = false;
  DType dtype_ = DType::float32;
  ReduceOp op_ = ReduceOp::sum;
  std::vector<std::span<const std::byte>> sent_;
  std::vector<std::span<std::byte>> received_;  ///< In a reduction, all are the one result.
};

}  // namespace lockstep::detail

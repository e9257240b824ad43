#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "comm/group/operation.h"

namespace lockstep::detail {

/// Any collective on host memory, done by having each member put its input in an outbox that all
/// the others can read. A long input goes in pieces, which start at `offset` bytes.
///
/// An outbox has one lane if all readers want the same bytes, and else one for each other member.
class Parcels {
 public:
  /// The same on every member.
  static std::size_t lanes_of(const Operation& call);

  void plan(const Operation& call);

  /// Fills this member's outbox. Returns whether it has more to send.
  bool pack(std::size_t offset, std::size_t lane_bytes, std::byte* outbox) const;

  /// Writes the results of that piece. Reductions go in rank order. `outboxes` is by member.
  void unpack(std::size_t offset, std::size_t lane_bytes,
              std::span<const std::byte* const> outboxes);

  /// Copies what this member sends to itself.
  void keep_own() const;

 private:
  using Input = std::span<const std::byte>;
  using Output = std::span<std::byte>;

  std::size_t lane(int from, int to) const {
    return lanes_ == 1 ? 0 : (to + size_ - from - 1) % size_;
  }

  int rank_ = 0;
  int size_ = 0;
  std::size_t lanes_ = 0;
  bool reduces_ = false;
  DType dtype_ = DType::float32;
  ReduceOp op_ = ReduceOp::sum;
  Input own_;
  std::vector<Input> sent_;       ///< By lane.
  std::vector<Output> received_;  ///< By member. A reduction has only this member's.
  std::vector<const std::byte*> terms_;
};

}  // namespace lockstep::detail

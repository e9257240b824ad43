// What members compare before a call writes anything.
#pragma once

#include <exception>

#include "comm/group/operation.h"

namespace lockstep::detail {

/// Sixteen bytes stand for a whole call. They only detect a difference; the report comes from the
/// calls themselves, which the coordinator then asks for.
struct Signature {
  /// Of the group, sequence number, operation, dtype, shape, root, reduction and label.
  std::uint64_t hash = 0;

  /// For parts of unequal length, which only sender and receiver know. The sender adds a hash of
  /// (sender, receiver, length) and the receiver subtracts it, so the members' balances add up to
  /// zero if every pair agrees, and every member can see when one pair does not.
  std::uint64_t balance = 0;
};

/// `number` counts the group's collectives, this one included.
Signature sign_collective(const Operation& operation, std::uint64_t number);

/// What the two ends of a message must agree on.
std::uint64_t sign_sent(const Operation& operation);
std::uint64_t sign_received(const Operation& operation);

/// Thrown by a backend that finds signatures to differ. It never reaches the user.
class Disagreement : public std::exception {
 public:
  const char* what() const noexcept override { return "the members made different calls"; }
};

}  // namespace lockstep::detail

#pragma once

#include <cstddef>
#include <vector>

#include <gloo/context.h>

#include "comm/group/signature.h"

namespace lockstep::detail {

/// Compares the members' signatures, over Gloo. A small payload can ride with each.
class SignatureExchange {
 public:
  /// The most that a member of a group of `size` may add.
  static std::size_t room(int size);

  /// Where to put it, before `compare`.
  std::byte* payload(int size);

  /// Returns once every member of `context` has called it. Throws Disagreement if they differ.
  /// Members with one signature must have one `payload_bytes`.
  void compare(const Signature& own, gloo::Context& context, std::size_t payload_bytes = 0);

  /// By member, until the next comparison.
  std::span<const std::byte*> payloads() { return payloads_; }

 private:
  std::vector<std::byte> records_;
  std::vector<Signature> signatures_;
  std::vector<const std::byte*> payloads_;
};

}  // namespace lockstep::detail

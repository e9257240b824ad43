#pragma once

#include <vector>

#include <gloo/context.h>

#include "comm/group/signature.h"

namespace lockstep::detail {

/// Compares the members' signatures, over Gloo.
class SignatureExchange {
 public:
  /// Returns once every member of `context` has called it. Throws Disagreement if they differ.
  void compare(const Signature& own, gloo::Context& context);

 private:
  std::vector<Signature> signatures_;
};

}  // namespace lockstep::detail

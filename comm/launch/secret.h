// The secret that a process must know to join a job.
#pragma once

#include <string>

#include "comm/launch/placement.h"

namespace lockstep::detail {

struct Secret {
  std::string text;
  std::string advice;  ///< For a rank that is refused: where its secret is from, and what to do.
};

/// The placement's token if it has one. Otherwise ranks share the text of ~/.lockstep-secret,
/// which is made if it is missing. Throws an Error of kind `startup` if that file cannot be made or
/// read, or if other users could know it.
Secret find_secret(const Placement& placement);

}  // namespace lockstep::detail

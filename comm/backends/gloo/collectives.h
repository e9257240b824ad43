#pragma once

#include <gloo/context.h>

#include "base/gpu/memory.h"
#include "comm/group/operation.h"

namespace lockstep::detail {

/// Moves the data of a collective on Gloo's own algorithms, and fills the gaps that those leave.
class GlooCollectives {
 public:
  using Context = std::shared_ptr<gloo::Context>;

  /// `context` is that of `call.group`, which has at least two members. Parts of equal length may
  /// not be empty.
  void run(const Operation& call, const Context& context);

 private:
  void reduce(const Operation& call, const Context& context);
  void reduce_scatter(const Operation& call, const Context& context);
  void all_gather(const Operation& call, const Context& context);

  Scratch input_scratch_;
  Scratch output_scratch_;
};

}  // namespace lockstep::detail

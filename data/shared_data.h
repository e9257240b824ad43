// How the ranks of a host come to hold one copy of what they all would read.
#pragma once

#include <functional>
#include <source_location>
#include <string>

#include <lockstep/data/read.h>

#include "base/os/descriptor.h"
#include "base/text.h"

namespace lockstep::detail {

/// Making one, `pass_on` and `warn_of_copies` are collectives, in that order.
class HostSharing {
 public:
  /// `what` is equal on the ranks that would read the same, if they have one host and one folder.
  HostSharing(const Group& group, std::string_view what, std::source_location where);

  /// Whether this rank is the one that reads for those like it.
  bool reads() const { return reads_; }

  /// The memory that the reader's `fill` returns. There is none if no other rank wants it, or if it
  /// cannot be shared, and then each rank reads for itself.
  Descriptor pass_on(const std::function<Descriptor()>& fill);

  /// Tells every rank how many `have_copy` of the `thing` although they could have shared one.
  void warn_of_copies(bool have_copy, std::string_view thing, Warnings& warnings) const;

 private:
  const Group& group_;
  std::source_location where_;
  std::string socket_;
  std::string obstacle_;
  bool reads_ = false;
  bool has_company_ = false;
};

}  // namespace lockstep::detail

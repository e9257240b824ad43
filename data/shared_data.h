// How the ranks of a host come to hold one copy of what they all would read.
#pragma once

#include <lockstep/comm/host_group.h>

#include "base/text.h"

namespace lockstep::detail {

/// A collective. The ranks of this host that would read the same. `request` says what they read.
HostGroup fellow_readers(const Group& group, std::string_view request, Group::Where where);

/// A collective. Gives the readers what their leader's `write` appends, which is called twice.
/// There is no buffer for a rank that reads alone, nor if the system refuses, which gives a
/// warning.
SharedBuffer share_among(const HostGroup& readers, std::string_view what,
                         const std::function<void(const HostGroup::Append&)>& write,
                         Warnings& warnings, Group::Where where);

}  // namespace lockstep::detail

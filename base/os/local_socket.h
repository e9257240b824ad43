// Unix sockets in the abstract namespace, which leave no file behind, and the passing of shared
// memory over them. Failures are std::system_error.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include "base/os/descriptor.h"

namespace lockstep::detail {

Descriptor listen_local(const std::string& name);

/// Refuses a socket that belongs to another user.
Descriptor connect_local(const std::string& name);

/// The next waiting connection, or none. This and the next take TCP sockets too.
Descriptor accept_connection(const Descriptor& listener);

/// False for a Unix socket whose other end belongs to another user.
bool peer_may_be_trusted(const Descriptor& socket);

/// A file in memory, with no name. All its pages are reserved, so using them cannot fail.
Descriptor make_shared_memory(std::size_t bytes);

/// The mapping lasts until the last copy of the pointer is gone.
std::shared_ptr<void> map_shared_memory(const Descriptor& memory, std::size_t bytes,
                                        bool is_writable = true);

/// Gives processes of this user on this host one piece of memory. They all call this with the same
/// `name`, which must end in a `random_token()` that only they know. One of them `gives`, and only
/// that one calls `make`. `meet` must return once all have called it. A process that fails still
/// meets the others, and throws only at the end.
Descriptor hand_over(const std::string& name, bool gives, const std::function<Descriptor()>& make,
                     const std::function<void()>& meet);

}  // namespace lockstep::detail

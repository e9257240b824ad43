#pragma once

#include <atomic>
#include <map>

#include "base/os/descriptor.h"
#include "comm/group/backend.h"

namespace lockstep::detail {

/// Plain TCP connections, for the calls that run while a rank computes.
///
/// Gloo sends nothing before the receiver has asked for it, and each such step wakes its I/O
/// thread, which must then wait for a core. Here a call hands its signature and its data to the
/// kernel at once, so the link stays busy even when every core is.
class Streams {
 public:
  explicit Streams(BackendSetup setup) : setup_(std::move(setup)) {}

  /// For a collective that has parts. The first one between two ranks connects them. Nothing is
  /// written before all signatures have come, and they agree.
  void exchange(const Operation& call, const Signature& signature);

  /// Makes every wait throw, now and later. Safe from any thread.
  void abort() { is_aborted_ = true; }

 private:
  /// What is left to do with one member. The signature goes first.
  struct Flow {
    int socket = -1;
    std::array<std::span<const std::byte>, 2> to_send;
    std::span<std::byte> to_receive;
    Signature theirs;
  };

  void connect_to(const Membership& group);
  Descriptor accept_from(const Descriptor& listener, const std::string& key,
                         std::vector<Descriptor>& callers) const;
  void move_bytes(bool until_all_is_sent);

  BackendSetup setup_;
  std::map<int, Descriptor> sockets_;  ///< By world rank.
  std::vector<Flow> flows_;
  std::atomic<bool> is_aborted_ = false;
};

}  // namespace lockstep::detail

#pragma once

#include <chrono>
#include <mutex>
#include <unordered_map>

#include <gloo/context.h>
#include <gloo/transport/unbound_buffer.h>

#include "comm/group/backend.h"

namespace lockstep::detail {

/// Lockstep keeps its own clocks, so Gloo's timeout must never come: it would close every
/// connection and blame nobody. Both zero and the largest value would expire at once.
inline constexpr std::chrono::milliseconds gloo_timeout = std::chrono::hours(24 * 365);

/// One TCP connection from this rank to every other, which all of its groups share.
///
/// Gloo's collectives wait on buffers that they keep to themselves. Nothing can end such a wait in
/// the middle of a message, not even the death of the sender. So we give them a context of our own,
/// whose buffers forward to the real ones and can be woken. That context also translates ranks, so
/// a subgroup is only a view of the mesh, and needs no sockets of its own.
class Mesh {
 public:
  explicit Mesh(BackendSetup setup) : setup_(std::move(setup)) {}

  /// Every rank calls this. It makes connections that are known to lead straight to the other
  /// ranks. If another process gets in the way, all ranks try again on new ports. Throws if that
  /// happens several times, or if the job fails. It is defined in connections.cc.
  void connect();

  /// A context for Gloo's collectives among `group`. It lasts as long as the mesh.
  const std::shared_ptr<gloo::Context>& view(const Membership& group);

  /// Makes every wait on a view's buffer throw, now and later. Safe from any thread.
  void abort();

 private:
  class ViewBuffer;
  class ViewTransport;
  class ViewContext;

  BackendSetup setup_;
  std::shared_ptr<gloo::Context> world_;
  std::unordered_map<std::uint64_t, std::shared_ptr<gloo::Context>> views_;

  std::mutex mutex_;  ///< Guards all members below.
  bool aborted_ = false;
  std::vector<gloo::transport::UnboundBuffer*> awaited_;  ///< What `abort` must wake.
};

}  // namespace lockstep::detail

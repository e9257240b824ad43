#pragma once

#include <condition_variable>
#include <mutex>
#include <unordered_map>

#include <gloo/context.h>
#include <gloo/transport/unbound_buffer.h>

#include "comm/group/backend.h"

namespace lockstep::detail {

/// One TCP connection from this rank to every other, which all of its groups share.
///
/// Gloo by itself cannot be interrupted in mid-payload, not even by a peer's death: its collectives
/// wait on buffers that they hide. So they get a context of our own, whose buffers forward to the
/// real ones and can be woken. That context also renumbers ranks, which makes a subgroup a mere
/// view of the mesh, with no sockets and no rendezvous.
class Mesh {
 public:
  explicit Mesh(BackendSetup setup) : setup_(std::move(setup)) {}

  void connect();

  /// A context for Gloo's collectives among `group`. It lasts as long as the mesh.
  const std::shared_ptr<gloo::Context>& view(const Membership& group);

  /// Makes `connect` and every wait on a view's buffer throw, now and later. Safe from any thread.
  void abort();

 private:
  class ViewBuffer;
  class ViewTransport;
  class ViewContext;

  /// What `abort` needs to wake. It is shared with the connecting thread, which may outlive us.
  struct Waiter {
    std::mutex mutex;  ///< Guards all members below.
    std::condition_variable changed;
    bool aborted = false;
    gloo::transport::UnboundBuffer* buffer = nullptr;
  };

  template <class Wait>
  void wait_on(gloo::transport::UnboundBuffer& buffer, Wait wait);

  BackendSetup setup_;
  std::shared_ptr<Waiter> waiter_ = std::make_shared<Waiter>();
  std::shared_ptr<gloo::Context> world_;
  std::unordered_map<std::uint64_t, std::shared_ptr<gloo::Context>> views_;
};

}  // namespace lockstep::detail

#pragma once

#include <mutex>
#include <unordered_map>

#include <gloo/context.h>
#include <gloo/transport/unbound_buffer.h>

#include "comm/group/backend.h"

namespace lockstep::detail {

/// One TCP connection from this rank to every other, which all of its groups share.
///
/// Gloo's collectives wait on buffers that they keep to themselves. Nothing can end such a wait in
/// the middle of a message, not even the death of the sender. So we give them a context of our own,
/// whose buffers forward to the real ones and can be woken. That context also translates ranks, so
/// a subgroup is only a view of the mesh, and needs no sockets of its own.
class Mesh {
 public:
  explicit Mesh(BackendSetup setup) : setup_(std::move(setup)) {}

  /// Every rank calls this. It throws if the job fails meanwhile.
  void connect();

  /// A context for Gloo's collectives among `group`. It lasts as long as the mesh.
  const std::shared_ptr<gloo::Context>& view(const Membership& group);

  /// Makes every wait on a view's buffer throw, now and later. Safe from any thread.
  void abort();

 private:
  class ViewBuffer;
  class ViewTransport;
  class ViewContext;

  template <class Wait>
  void wait_on(gloo::transport::UnboundBuffer& buffer, Wait wait);

  BackendSetup setup_;
  std::shared_ptr<gloo::Context> world_;
  std::unordered_map<std::uint64_t, std::shared_ptr<gloo::Context>> views_;

  std::mutex mutex_;  ///< Guards all members below.
  bool aborted_ = false;
  gloo::transport::UnboundBuffer* awaited_ = nullptr;  ///< What `abort` must wake.
};

}  // namespace lockstep::detail

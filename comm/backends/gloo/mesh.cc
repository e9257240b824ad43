#include "comm/backends/gloo/mesh.h"

#include <stdexcept>

#include <gloo/transport/context.h>

namespace lockstep::detail {

using gloo::transport::UnboundBuffer;

/// A buffer of the mesh, addressed by the ranks of a group.
class Mesh::ViewBuffer : public UnboundBuffer {
 public:
  ViewBuffer(Mesh& mesh, const Membership& group, void* data, std::size_t bytes)
      : UnboundBuffer(data, bytes),
        mesh_(mesh),
        group_(group),
        real_(mesh.world_->createUnboundBuffer(data, bytes)) {}

  void send(int to, std::uint64_t slot, std::size_t offset, std::size_t bytes) override {
    real_->send(group_.world_ranks[to], own(slot), offset, bytes);
  }
  void recv(int from, std::uint64_t slot, std::size_t offset, std::size_t bytes) override {
    real_->recv(group_.world_ranks[from], own(slot), offset, bytes);
  }
  /// Only for the view of all ranks, whose numbers need no translating.
  void recv(std::vector<int> from, std::uint64_t slot, std::size_t offset,
            std::size_t bytes) override {
    real_->recv(std::move(from), own(slot), offset, bytes);
  }

  bool waitRecv(int* from, std::chrono::milliseconds /*timeout*/) override {
    return wait_or_abort([&] { return real_->waitRecv(from, gloo_timeout); });
  }
  bool waitSend(int* /*to*/, std::chrono::milliseconds /*timeout*/) override {
    return wait_or_abort([this] { return real_->waitSend(gloo_timeout); });
  }
  void abortWaitRecv() override { real_->abortWaitRecv(); }
  void abortWaitSend() override { real_->abortWaitSend(); }

 private:
  /// Returns true, or throws. While `wait` runs, the mesh knows which buffer to wake.
  template <class Wait>
  bool wait_or_abort(Wait wait) {
    const auto watch = [this](bool is_watched) {
      const std::scoped_lock lock(mesh_.mutex_);
      std::erase(mesh_.awaited_, real_.get());
      if (is_watched) mesh_.awaited_.push_back(real_.get());
      return !mesh_.aborted_;
    };
    try {
      if (!watch(true) || !wait()) throw std::runtime_error("aborted");
    } catch (...) {
      watch(false);
      throw;
    }
    watch(false);
    return true;
  }

  // A slot's top byte names the collective. The rest now differs by group, so that ranks which use
  // two groups in opposite orders wait for each other instead of swapping messages.
  std::uint64_t own(std::uint64_t slot) const { return slot ^ (group_.id >> 8); }

  Mesh& mesh_;
  const Membership& group_;
  std::unique_ptr<UnboundBuffer> real_;
};

class Mesh::ViewTransport : public gloo::transport::Context {
 public:
  ViewTransport(Mesh& mesh, const Membership& group)
      : Context(group.rank, group.size()), mesh_(mesh), group_(group) {}

  std::unique_ptr<gloo::transport::Pair>& getPair(int member) override {
    return mesh_.world_->getPair(group_.world_ranks[member]);
  }
  std::unique_ptr<gloo::transport::Pair>& createPair(int member) override {
    return getPair(member);
  }
  std::unique_ptr<UnboundBuffer> createUnboundBuffer(void* data, std::size_t bytes) override {
    return std::make_unique<ViewBuffer>(mesh_, group_, data, bytes);
  }

 private:
  Mesh& mesh_;
  Membership group_;
};

class Mesh::ViewContext : public gloo::Context {
 public:
  ViewContext(Mesh& mesh, const Membership& group) : Context(group.rank, group.size()) {
    device_ = mesh.world_->getDevice();
    transportContext_ = std::make_shared<ViewTransport>(mesh, group);
  }
};

const std::shared_ptr<gloo::Context>& Mesh::view(const Membership& group) {
  auto& view = views_[group.id];
  if (!view) view = std::make_shared<ViewContext>(*this, group);
  return view;
}

void Mesh::abort() {
  const std::scoped_lock lock(mutex_);
  aborted_ = true;
  for (UnboundBuffer* buffer : awaited_) {
    buffer->abortWaitRecv();
    buffer->abortWaitSend();
  }
}

}  // namespace lockstep::detail

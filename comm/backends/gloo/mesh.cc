#include "comm/backends/gloo/mesh.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>

#include <chrono>
#include <csignal>
#include <filesystem>
#include <future>
#include <set>
#include <stdexcept>
#include <thread>

#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/store.h>
#include <gloo/transport/context.h>
#include <gloo/transport/tcp/device.h>

#include "base/errors.h"
#include "comm/backends/gloo/connections.h"
#include "comm/backends/gloo/quiet_streams.h"

namespace lockstep::detail {
namespace {

using gloo::transport::UnboundBuffer;
using std::chrono::milliseconds;

// Lockstep keeps its own clocks and aborts. Gloo's timeout would close every connection and blame
// nobody, and both zero and the maximum expire at once.
constexpr milliseconds never = std::chrono::hours(24 * 365);

class StoreAdapter : public gloo::rendezvous::Store {
 public:
  explicit StoreAdapter(lockstep::Store store) : store_(std::move(store)) {}

  void set(const std::string& key, const std::vector<char>& value) override {
    store_.set(key, {value.data(), value.size()});
  }
  std::vector<char> get(const std::string& key) override {
    const std::string value = store_.get(key, never);
    return {value.begin(), value.end()};
  }
  void wait(const std::vector<std::string>& keys) override { store_.wait(keys, never); }
  void wait(const std::vector<std::string>& keys, const milliseconds& /*never*/) override {
    store_.wait(keys, never);
  }

 private:
  lockstep::Store store_;
};

// Gloo writes to a dead peer without MSG_NOSIGNAL. A handler that does nothing, unlike SIG_IGN,
// does not pass on to programs that the rank starts.
void survive_broken_pipes() {
  struct sigaction action{};
  sigaction(SIGPIPE, nullptr, &action);
  if (action.sa_handler != SIG_DFL) return;
  action.sa_handler = [](int) {};
  action.sa_flags = SA_RESTART;
  sigaction(SIGPIPE, &action, nullptr);
}

/// The process's sockets and epoll descriptors, each with what it refers to.
std::set<std::pair<int, std::string>> network_descriptors() {
  std::set<std::pair<int, std::string>> found;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", error)) {
    const std::string target = std::filesystem::read_symlink(entry, error);
    if (target.starts_with("socket:") || target == "anon_inode:[eventpoll]")
      found.emplace(std::stoi(entry.path().filename()), target);
  }
  return found;
}

std::shared_ptr<gloo::Context> connect_full_mesh(const BackendSetup& setup) {
  // Gloo's I/O thread spins while another thread holds a connection's lock, so it must not take
  // that thread's core on waking. It inherits this policy.
  const sched_param no_priority{};
  pthread_setschedparam(pthread_self(), SCHED_BATCH, &no_priority);

  const auto descriptors_before = network_descriptors();
  // Always numeric: Gloo crashes on a name that does not resolve.
  auto device = gloo::transport::tcp::CreateDevice(setup.address.c_str());
  auto context = std::make_shared<gloo::rendezvous::Context>(setup.rank, setup.world_size);
  context->setTimeout(never);
  const auto store = std::make_shared<StoreAdapter>(setup.store);
#ifdef GLOO_SHARED_STORE
  QuietStreams::mute_this_thread();
  context->connectFullMesh(store, device);
#else
  context->connectFullMesh(*store, device);
#endif
  // Gloo does not say which descriptors are its own.
  std::vector<int> opened;
  for (const auto& descriptor : network_descriptors()) {
    if (!descriptors_before.contains(descriptor)) opened.push_back(descriptor.first);
  }
  // They would pass to programs that the rank starts.
  for (const int descriptor : opened) fcntl(descriptor, F_SETFD, FD_CLOEXEC);
  check_connections(setup.store.prefix("connections"), setup.rank, setup.world_size, opened);
  return context;
}

/// The program or shared library that holds `function`, or "" if there is no telling.
template <class Function>
std::filesystem::path home_of(Function* function) {
  Dl_info found{};
  return dladdr(reinterpret_cast<void*>(function), &found) != 0 ? found.dli_fname : "";
}

/// Throws if another library's copy of Gloo has taken the place of the one that Lockstep was
/// compiled for. libtorch exports one, whose classes have other layouts, so a call would crash.
void check_gloo_is_ours() {
  const std::filesystem::path home = home_of(&gloo::transport::tcp::CreateDevice);
  const bool is_linked_statically = home == home_of(&home_of<void()>);
  if (is_linked_statically || home.filename().string().starts_with(LOCKSTEP_GLOO_NAME)) return;
  bad_input(
      "cannot use Gloo: this program gets it from {0}, but Lockstep was built for {1}. Link {1} "
      "before {2}, or on one host use --backend shm.",
      home.string(), LOCKSTEP_GLOO_NAME, home.filename().string());
}

}  // namespace

template <class Wait>
void Mesh::wait_on(UnboundBuffer& buffer, Wait wait) {
  const auto watch = [this](UnboundBuffer* watched) {
    const std::scoped_lock lock(waiter_->mutex);
    waiter_->buffer = watched;
    return !waiter_->aborted;
  };
  try {
    if (!watch(&buffer) || !wait()) throw std::runtime_error("aborted");
  } catch (...) {
    watch(nullptr);
    throw;
  }
  watch(nullptr);
}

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
  void recv(std::vector<int> /*from*/, std::uint64_t /*slot*/, std::size_t /*offset*/,
            std::size_t /*bytes*/) override {
    throw std::logic_error("no collective receives from an unknown rank");
  }

  bool waitRecv(int* /*from*/, milliseconds /*timeout*/) override {
    mesh_.wait_on(*real_, [this] { return real_->waitRecv(never); });
    return true;
  }
  bool waitSend(int* /*to*/, milliseconds /*timeout*/) override {
    mesh_.wait_on(*real_, [this] { return real_->waitSend(never); });
    return true;
  }
  void abortWaitRecv() override { real_->abortWaitRecv(); }
  void abortWaitSend() override { real_->abortWaitSend(); }

 private:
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

void Mesh::connect() {
  check_gloo_is_ours();
  survive_broken_pipes();
#ifdef GLOO_SHARED_STORE
  const QuietStreams quiet;
#endif
  // Nothing can wake Gloo while it waits for a dead peer to call, so it connects on a thread that
  // an abort abandons.
  std::packaged_task connecting([setup = setup_] { return connect_full_mesh(setup); });
  auto connected = connecting.get_future();
  std::thread thread([connecting = std::move(connecting), waiter = waiter_]() mutable {
    connecting();
    const std::scoped_lock lock(waiter->mutex);
    waiter->changed.notify_all();
  });
  const auto ready = [&] {
    return connected.wait_for(milliseconds(0)) == std::future_status::ready;
  };
  std::unique_lock lock(waiter_->mutex);
  waiter_->changed.wait(lock, [&] { return waiter_->aborted || ready(); });
  lock.unlock();
  if (!ready()) {
    thread.detach();
    throw std::runtime_error("aborted");
  }
  thread.join();
  world_ = connected.get();
}

const std::shared_ptr<gloo::Context>& Mesh::view(const Membership& group) {
  auto& view = views_[group.id];
  if (!view) view = std::make_shared<ViewContext>(*this, group);
  return view;
}

void Mesh::abort() {
  const std::scoped_lock lock(waiter_->mutex);
  waiter_->aborted = true;
  if (waiter_->buffer != nullptr) {
    waiter_->buffer->abortWaitRecv();
    waiter_->buffer->abortWaitSend();
  }
  waiter_->changed.notify_all();
}

}  // namespace lockstep::detail

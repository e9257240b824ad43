// Gloo believes that whoever calls its port first is a rank, so Lockstep checks each connection.
//
// A TCP connection is known by the addresses and ports of its two ends. Each rank puts those of its
// own connections in the store, which only the job's ranks can write. A connection is good if
// another rank holds its other end. A password sent over the connection would show less, because a
// stranger between two ranks could pass it on.
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <filesystem>
#include <future>
#include <iostream>
#include <set>
#include <thread>

#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/store.h>
#include <gloo/transport/tcp/device.h>

#include "base/errors.h"
#include "base/wire.h"
#include "comm/backends/gloo/mesh.h"
#include "comm/net/sockets.h"

namespace lockstep::detail {
namespace {

constexpr int most_connection_attempts = 4;

/// In this process. The thread of a failed attempt may still make a connection, which a later check
/// could mistake for a good one of its own. So after a failure, every check is strict.
std::atomic<int> attempts_without_success = 0;

class StoreAdapter : public gloo::rendezvous::Store {
 public:
  explicit StoreAdapter(lockstep::Store store) : store_(std::move(store)) {}

  void set(const std::string& key, const std::vector<char>& value) override {
    store_.set(key, {value.data(), value.size()});
  }
  std::vector<char> get(const std::string& key) override {
    const std::string value = store_.get(key, gloo_timeout);
    return {value.begin(), value.end()};
  }
  void wait(const std::vector<std::string>& keys) override { store_.wait(keys, gloo_timeout); }
  void wait(const std::vector<std::string>& keys,
            const std::chrono::milliseconds& /*timeout*/) override {
    store_.wait(keys, gloo_timeout);
  }

 private:
  lockstep::Store store_;
};

/// While it lives, drops what a thread that has called `mute_this_thread` writes to `std::cout` and
/// `std::cerr`. Newer Gloo announces each rank's connections there, and has no switch for that.
class QuietStreams {
 public:
  QuietStreams() {
    for (Filter& filter : filters()) filter.install();
  }
  ~QuietStreams() {
    for (Filter& filter : filters()) filter.remove();
  }
  QuietStreams(const QuietStreams&) = delete;
  QuietStreams& operator=(const QuietStreams&) = delete;

  static void mute_this_thread() { muted = true; }

 private:
  class Filter : public std::streambuf {
   public:
    explicit Filter(std::ostream& stream) : stream_(&stream) {}
    void install() { real_ = stream_->rdbuf(this); }
    void remove() { stream_->rdbuf(real_); }

   private:
    bool drops() const { return muted || real_ == nullptr; }
    std::streamsize xsputn(const char* text, std::streamsize count) override {
      return drops() ? count : real_->sputn(text, count);
    }
    int overflow(int c) override {
      return drops() || c == traits_type::eof() ? 0 : real_->sputc(static_cast<char>(c));
    }
    int sync() override { return drops() ? 0 : real_->pubsync(); }

    std::ostream* stream_;
    std::streambuf* real_ = nullptr;
  };

  // Static, since another thread may be inside one when it is removed.
  static std::array<Filter, 2>& filters() {
    static std::array<Filter, 2> both{Filter(std::cout), Filter(std::cerr)};
    return both;
  }

  static inline thread_local bool muted = false;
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

/// `descriptors` must include Gloo's sockets. Throws unless they lead straight to the other ranks.
/// If `is_strict`, they may include no other connection.
void check_connections(const Store& store, int rank, int world_size,
                       const std::vector<int>& descriptors, bool is_strict) {
  std::set<ConnectionEnds> unclaimed;
  for (const int descriptor : descriptors) {
    if (const auto ends = ends_of(descriptor)) unclaimed.insert(*ends);
  }
  store.set(std::to_string(rank), wire::encode(std::vector(unclaimed.begin(), unclaimed.end())));

  std::set<std::string> gloos_ports;
  for (int peer = 0; peer < world_size; ++peer) {
    if (peer == rank) continue;
    const auto theirs = wire::decode<std::vector<ConnectionEnds>>(store.get(std::to_string(peer)));
    const auto shared = std::ranges::find_if(theirs, [&](const ConnectionEnds& ends) {
      return unclaimed.contains({.own = ends.other, .other = ends.own});
    });
    if (shared == theirs.end()) {
      throw std::runtime_error(
          fmt::format("its connection for rank {} does not lead straight to that rank. A stranger "
                      "has taken it, or a proxy or NAT is between the two. No data was sent",
                      peer));
    }
    unclaimed.erase({.own = shared->other, .other = shared->own});
    gloos_ports.insert(shared->other);
  }
  // Newer Gloo has one port for all callers. It may have taken a stranger, and set the rank aside.
  for (const ConnectionEnds& ends : unclaimed) {
    if (is_strict || gloos_ports.contains(ends.own)) {
      throw std::runtime_error(
          fmt::format("a stranger at {} has called Gloo's port. No data was sent", ends.other));
    }
  }
}

std::shared_ptr<gloo::Context> connect_full_mesh(const BackendSetup& setup, bool is_strict) {
  // Gloo's I/O thread spins while another thread holds a connection's lock, so it must not take
  // that thread's core on waking. It inherits this policy.
  const sched_param no_priority{};
  pthread_setschedparam(pthread_self(), SCHED_BATCH, &no_priority);

  const auto descriptors_before = network_descriptors();
  // Always numeric: Gloo crashes on a name that does not resolve.
  auto device = gloo::transport::tcp::CreateDevice(setup.address.c_str());
  auto context = std::make_shared<gloo::rendezvous::Context>(setup.rank, setup.world_size);
  context->setTimeout(gloo_timeout);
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
  check_connections(setup.store.prefix("connections"), setup.rank, setup.world_size, opened,
                    is_strict);
  return context;
}

/// Also tells all ranks how the attempt has ended. The store's key "failed" gets the first rank
/// that fails, or "none" once all have succeeded.
std::shared_ptr<gloo::Context> attempt_to_connect(const BackendSetup& setup, bool is_strict) try {
  auto context = connect_full_mesh(setup, is_strict);
  if (setup.store.add("connected", 1) == setup.world_size) setup.store.set("failed", "none");
  return context;
} catch (const std::exception&) {
  setup.store.compare_and_set("failed", "", std::to_string(setup.rank));
  throw;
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

void Mesh::connect() {
  check_gloo_is_ours();
  survive_broken_pipes();
#ifdef GLOO_SHARED_STORE
  const QuietStreams quiet;
#endif
  for (int attempt = 1;; ++attempt) {
    const BackendSetup own = setup_.with_prefix(fmt::format("attempt {}", attempt));
    const bool is_strict = attempts_without_success++ > 0;
    // Nothing can wake Gloo while it waits for a rank that has died or given up. So it connects on
    // a thread that we can leave behind, while we wait on the store, which throws if the job fails.
    std::packaged_task connecting([=] { return attempt_to_connect(own, is_strict); });
    auto result = connecting.get_future();
    std::thread(std::move(connecting)).detach();
    const std::string failed = own.store.get("failed", gloo_timeout);
    if (failed == "none") --attempts_without_success;
    // Only the rank that failed gives up. Its exception then ends the job for the others.
    const bool gives_up = attempt >= most_connection_attempts && failed == std::to_string(own.rank);
    if (failed != "none" && !gives_up) continue;
    world_ = result.get();
    return;
  }
}

}  // namespace lockstep::detail

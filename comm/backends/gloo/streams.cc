#include "comm/backends/gloo/streams.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <system_error>

#include "base/bytes.h"
#include "base/trace/recorder.h"
#include "base/wire.h"
#include "comm/backends/gloo/mesh.h"
#include "comm/net/sockets.h"

namespace lockstep::detail {
namespace {

struct Listening {
  std::string address;
  int port = 0;

  static auto fields(auto& self) { return std::tie(self.address, self.port); }
};

/// BBR spaces its packets by the rate that it has measured. Short bursts mislead it, and a bucket
/// then takes up to fifty times as long. Linux lets every user choose Reno instead.
void avoid_pacing(const Descriptor& socket) {
  std::array<char, 16> name{};
  socklen_t length = name.size();
  getsockopt(socket.get(), IPPROTO_TCP, TCP_CONGESTION, name.data(), &length);
  if (std::string_view(name.data(), 3) == "bbr")
    setsockopt(socket.get(), IPPROTO_TCP, TCP_CONGESTION, "reno", 4);
}

/// How many bytes a call has moved, if its socket never blocks.
std::size_t bytes_moved(ssize_t result) {
  if (result > 0) return result;
  if (result == 0) throw std::runtime_error("a connection was closed");
  if (errno == EAGAIN || errno == EINTR) return 0;
  throw std::system_error(errno, std::generic_category());
}

}  // namespace

// Of two ranks, the lower one listens. As in connections.cc, a connection is good if the store says
// that the other rank holds its other end, and no data is sent before both know that.
void Streams::connect_to(const Membership& group) {
  std::vector<int> lower;
  std::vector<int> higher;
  for (const int rank : group.world_ranks) {
    if (rank != setup_.rank && !sockets_.contains(rank))
      (rank < setup_.rank ? lower : higher).push_back(rank);
  }
  const auto key = [&](std::string_view what, int peer) {
    return fmt::format("{} {} {}", what, std::min(peer, setup_.rank), std::max(peer, setup_.rank));
  };
  const Store& store = setup_.store;
  const Descriptor listener = higher.empty() ? Descriptor() : listen_tcp(setup_.address, 0);
  for (const int peer : higher)
    store.set(key("port", peer), wire::encode(Listening{setup_.address, local_port(listener)}));
  for (const int peer : lower) {
    const auto [address, port] =
        wire::decode<Listening>(store.get(key("port", peer), gloo_timeout));
    sockets_[peer] = connect_tcp(address, port, deadline_after(Seconds(60)));
    avoid_pacing(sockets_[peer]);
    store.set(key("ends", peer),
              wire::encode(ends_of(sockets_[peer].get()).value_or(ConnectionEnds())));
  }
  std::vector<Descriptor> callers;
  for (const int peer : higher) {
    sockets_[peer] = accept_from(listener, key("ends", peer), callers);
    avoid_pacing(sockets_[peer]);
    store.set(key("good", peer), "");
  }
  for (const int peer : lower) store.get(key("good", peer), gloo_timeout);
}

/// The connection whose other end the store has under `key`. Others wait among the `callers`.
Descriptor Streams::accept_from(const Descriptor& listener, const std::string& key,
                                std::vector<Descriptor>& callers) const {
  const auto theirs = wire::decode<ConnectionEnds>(setup_.store.get(key, gloo_timeout));
  const Deadline deadline = deadline_after(Seconds(60));
  while (!is_aborted_ && Deadline::clock::now() < deadline) {
    for (Descriptor& caller : callers) {
      if (caller && ends_of(caller.get()) == ConnectionEnds{theirs.other, theirs.own})
        return std::move(caller);
    }
    pollfd waiting{.fd = listener.get(), .events = POLLIN};
    if (poll(&waiting, 1, 50) > 0)
      callers.emplace_back(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  }
  throw std::runtime_error("a connection does not lead straight to its rank. No data was sent");
}

void Streams::exchange(const Operation& call, const Signature& signature) {
  const Membership& group = *call.group;
  connect_to(group);
  // Each member starts with another, so that they do not all send to one.
  const auto member_of = [&](std::size_t flow) {
    return (group.rank + 1 + static_cast<int>(flow)) % group.size();
  };
  flows_.resize(group.size() - 1);
  for (std::size_t i = 0; i < flows_.size(); ++i) {
    const ConstBuffer part = call.outgoing(member_of(i));
    flows_[i] = {sockets_.at(group.world_ranks[member_of(i)]).get(),
                 {std::as_bytes(std::span(&signature, 1)),
                  {static_cast<const std::byte*>(part.data()), part.bytes()}},
                 std::as_writable_bytes(std::span(&flows_[i].theirs, 1))};
  }
  {
    const trace::Span span("waiting", trace::Lane::waiting);
    move_bytes(false);
  }
  std::uint64_t balance = signature.balance;
  for (std::size_t i = 0; i < flows_.size(); ++i) {
    if (flows_[i].theirs.hash != signature.hash) throw Disagreement();
    balance += flows_[i].theirs.balance;
    const Buffer part = call.incoming(member_of(i));
    flows_[i].to_receive = {static_cast<std::byte*>(part.data()), part.bytes()};
  }
  if (!signature.accepts(balance)) throw Disagreement();
  copy_bytes(call.outgoing(group.rank), call.incoming(group.rank));
  move_bytes(true);
}

/// Returns once all that is due has been received.
void Streams::move_bytes(bool until_all_is_sent) {
  std::vector<pollfd> unfinished;
  while (!is_aborted_) {
    bool is_done = true;
    unfinished.clear();
    for (auto& [socket, to_send, to_receive, theirs] : flows_) {
      for (std::span<const std::byte>& bytes : to_send) {
        const int more = &bytes == to_send.data() && !to_send[1].empty() ? MSG_MORE : 0;
        if (!bytes.empty())
          bytes = bytes.subspan(
              bytes_moved(send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL | more)));
        if (!bytes.empty()) break;
      }
      if (!to_receive.empty())
        to_receive =
            to_receive.subspan(bytes_moved(recv(socket, to_receive.data(), to_receive.size(), 0)));
      const bool sends = !to_send[0].empty() || !to_send[1].empty();
      is_done = is_done && to_receive.empty() && !(sends && until_all_is_sent);
      const auto events =
          static_cast<short>((sends ? POLLOUT : 0) | (to_receive.empty() ? 0 : POLLIN));
      if (events != 0) unfinished.push_back({.fd = socket, .events = events});
    }
    if (is_done) return;
    poll(unfinished.data(), unfinished.size(), 20);  // It wakes to see whether the job has failed.
  }
  throw std::runtime_error("aborted");
}

}  // namespace lockstep::detail

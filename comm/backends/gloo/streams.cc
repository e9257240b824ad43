#include "comm/backends/gloo/streams.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include "base/errors.h"
#include "base/trace/recorder.h"
#include "base/wire.h"
#include "comm/backends/gloo/mesh.h"
#include "comm/group/direct_exchange.h"

namespace lockstep::detail {
namespace {

constexpr Seconds connecting_patience{60};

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
  throw_system_error(errno);
}

}  // namespace

// Of two ranks, the lower one listens. As in connections.cc, a connection is good if the store says
// that the other rank holds its other end, and no data is sent before both know that.
void Streams::connect(const Membership& group, const std::function<void()>& meet) {
  meet();  // A wait on the store would not end with `abort` if a member never came.
  const Store store = setup_.store.prefix(fmt::format("{:x}", group.id));
  const Descriptor listener = listen_tcp(setup_.address, 0);
  store.set(std::to_string(setup_.rank),
            wire::encode(Listening{setup_.address, local_port(listener)}));

  for (const int peer : group.world_ranks) {
    if (peer >= setup_.rank || sockets_.contains(peer)) continue;
    const auto [address, port] =
        wire::decode<Listening>(store.get(std::to_string(peer), gloo_timeout));
    sockets_[peer] = connect_tcp(address, port, deadline_after(connecting_patience));
    store.set(fmt::format("{} to {}", setup_.rank, peer),
              wire::encode(ends_of(sockets_[peer].get()).value_or(ConnectionEnds())));
  }
  std::map<ConnectionEnds, int> awaited;
  for (const int peer : group.world_ranks) {
    if (peer <= setup_.rank || sockets_.contains(peer)) continue;
    const auto theirs = wire::decode<ConnectionEnds>(
        store.get(fmt::format("{} to {}", peer, setup_.rank), gloo_timeout));
    awaited[{.own = theirs.other, .other = theirs.own}] = peer;
  }
  accept(listener, std::move(awaited));
  for (const auto& [peer, socket] : sockets_) avoid_pacing(socket);
  meet();
  groups_.insert(group.id);
}

/// Takes the connection of each `awaited` rank, and hangs up on all other callers.
void Streams::accept(const Descriptor& listener, std::map<ConnectionEnds, int> awaited) {
  const Deadline deadline = deadline_after(connecting_patience);
  while (!awaited.empty()) {
    if (is_aborted_ || Deadline::clock::now() > deadline)
      throw std::runtime_error("a connection does not lead straight to its rank. No data was sent");
    pollfd waiting{.fd = listener.get(), .events = POLLIN};
    poll(&waiting, 1, 50);
    Descriptor caller = accept_connection(listener);
    const std::optional<ConnectionEnds> ends = ends_of(caller.get());
    if (!ends || !awaited.contains(*ends)) continue;
    sockets_[awaited.extract(*ends).mapped()] = std::move(caller);
  }
}

void Streams::exchange(const Operation& call, const Signature& signature) {
  const Membership& group = *call.group;
  // Each member starts with another, so that they do not all send to one.
  const auto member_of = [&](std::size_t flow) {
    return (group.rank + 1 + static_cast<int>(flow)) % group.size();
  };
  flows_.resize(group.size() - 1);
  for (std::size_t i = 0; i < flows_.size(); ++i) {
    flows_[i] = {sockets_.at(group.world_ranks[member_of(i)]).get(),
                 {std::as_bytes(std::span(&signature, 1)), bytes_in(call.outgoing(member_of(i)))},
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
    flows_[i].to_receive = bytes_in(call.incoming(member_of(i)));
  }
  if (!signature.accepts(balance)) throw Disagreement();
  keep_own(call);
  move_bytes(true);
}

/// Returns once all that is due has been received.
void Streams::move_bytes(bool until_all_is_sent) {
  while (!is_aborted_) {
    bool is_done = true;
    unfinished_.clear();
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
      if (events != 0) unfinished_.push_back({.fd = socket, .events = events});
    }
    if (is_done) return;
    poll(unfinished_.data(), unfinished_.size(),
         20);  // It wakes to see whether the job has failed.
  }
  throw std::runtime_error("aborted");
}

}  // namespace lockstep::detail

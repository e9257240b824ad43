#include "comm/launch/status_port.h"

#include <sys/socket.h>

#include <fmt/format.h>

#include "base/wire.h"
#include "comm/control/messages.h"
#include "comm/net/channel.h"

namespace lockstep::detail {
namespace {

/// A stranger may take over a dead process's port. It must not be able to pass on a live one's
/// answers there, so each port has a secret of its own.
std::string secret_of_port(const std::string& address, int port, const std::string& secret) {
  return fmt::format("status at {} port {}: {}", address, port, secret);
}

}  // namespace

StatusPort::StatusPort(EventLoop& loop, const std::string& address, const std::string& secret)
    : listener_(listen_tcp(address, 0)), secret_(secret_of_port(address, port(), secret)) {
  publish({});
  accept_only_requests(listener_);
  loop.on_readable(listener_.get(), [this] {
    if (const Descriptor reader = accept_connection(listener_)) answer(reader);
    return true;
  });
}

// This never waits for a caller, and keeps nothing of one. A reader who is cut short comes again.
void StatusPort::answer(const Descriptor& reader) try {
  std::string offer(KeyExchange::offer_bytes, '\0');
  if (recv(reader.get(), offer.data(), offer.size(), 0) != std::ssize(offer)) return;
  const KeyExchange keys(KeyExchange::Side::listener);
  Channel channel = keys.finish(offer, secret_);
  const std::scoped_lock lock(mutex_);
  const std::string reply = keys.offer() + wire::encode(channel.seal(published_));
  send(reader.get(), reply.data(), reply.size(), MSG_NOSIGNAL);
} catch (const wire::Malformed&) {  // NOLINT(bugprone-empty-catch): a stranger gets no answer.
}

void StatusPort::publish(const RegroupStatus& status) {
  const std::scoped_lock lock(mutex_);
  published_ = wire::encode(status);
}

RegroupStatus StatusPort::read(const std::string& address, int port, const std::string& secret,
                               Seconds patience) {
  const Deadline deadline = deadline_after(patience);
  const KeyExchange keys(KeyExchange::Side::caller);
  const Descriptor socket = connect_tcp(address, port, deadline);
  send_all(socket, keys.offer(), deadline);
  Channel channel = keys.finish(receive_exactly(socket, KeyExchange::offer_bytes, deadline),
                                secret_of_port(address, port, secret));
  auto status = wire::decode<RegroupStatus>(
      channel.open(receive_frame(socket, member_frame_limit, deadline)));
  if (status.invitation.rounds.size() != status.invitation.members.size()) throw wire::Malformed();
  return status;
}

}  // namespace lockstep::detail

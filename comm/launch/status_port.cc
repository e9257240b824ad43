#include "comm/launch/status_port.h"

#include <sys/socket.h>

#include "base/wire.h"
#include "comm/control/messages.h"

namespace lockstep::detail {

StatusPort::StatusPort(EventLoop& loop, const std::string& address, std::string tag)
    : listener_(listen_tcp(address, 0)), tag_(std::move(tag)) {
  publish({});
  loop.on_readable(listener_.get(), [this] {
    if (const Descriptor reader = accept_connection(listener_)) {
      const std::scoped_lock lock(mutex_);
      // This never blocks. A reader who gets only a part comes again.
      send(reader.get(), published_.data(), published_.size(), MSG_NOSIGNAL);
    }
    return true;
  });
}

void StatusPort::publish(const RegroupStatus& status) {
  const std::scoped_lock lock(mutex_);
  published_ = tag_ + wire::encode(wire::encode(status));
}

RegroupStatus StatusPort::read(const std::string& address, int port, const std::string& tag,
                               Seconds patience) {
  const Deadline deadline = deadline_after(patience);
  const Descriptor socket = connect_tcp(address, port, deadline);
  if (receive_exactly(socket, tag.size(), deadline) != tag) throw wire::Malformed();
  auto status = wire::decode<RegroupStatus>(receive_frame(socket, member_frame_limit, deadline));
  if (status.invitation.rounds.size() != status.invitation.members.size()) throw wire::Malformed();
  return status;
}

}  // namespace lockstep::detail

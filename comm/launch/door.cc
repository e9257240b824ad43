#include "comm/launch/door.h"

#include <sys/socket.h>

#include "base/wire.h"
#include "comm/control/messages.h"

namespace lockstep::detail {

Door::Door(EventLoop& loop, const std::string& address, std::string tag)
    : listener_(listen_tcp(address, 0)), tag_(std::move(tag)) {
  show({});
  loop.on_readable(listener_.get(), [this] {
    if (const Descriptor visitor = accept_connection(listener_)) {
      const std::scoped_lock lock(mutex_);
      // This never blocks. A visitor who gets only a part comes again.
      send(visitor.get(), shown_.data(), shown_.size(), MSG_NOSIGNAL);
    }
    return true;
  });
}

void Door::show(const Notice& notice) {
  const std::scoped_lock lock(mutex_);
  shown_ = tag_ + wire::encode(wire::encode(notice));
}

Notice Door::read(const std::string& address, int port, const std::string& tag, Seconds patience) {
  const Deadline deadline = deadline_after(patience);
  const Descriptor socket = connect_tcp(address, port, deadline);
  if (receive_exactly(socket, tag.size(), deadline) != tag) throw wire::Malformed();
  auto notice = wire::decode<Notice>(receive_frame(socket, member_frame_limit, deadline));
  if (notice.invitation.rounds.size() != notice.invitation.members.size()) throw wire::Malformed();
  return notice;
}

}  // namespace lockstep::detail

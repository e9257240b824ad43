#include "comm/control/messages.h"

#include <algorithm>

#include "comm/net/wire.h"

namespace lockstep::detail {

std::string encode_message(const Message& message) { return wire::encode(message); }

Message decode_message(std::string_view frame) {
  auto message = wire::decode<Message>(frame);
  const auto* failure = std::get_if<Failure>(&message);
  if (failure != nullptr && failure->kind > ErrorKind::stopped) throw wire::Malformed();
  return message;
}

Seconds heartbeat_interval(Seconds limit) {
  return limit > Seconds::zero() ? std::min(limit / 5, Seconds(1)) : Seconds(1);
}

}  // namespace lockstep::detail

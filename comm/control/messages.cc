#include "comm/control/messages.h"

#include <algorithm>

#include "base/wire.h"

namespace lockstep::detail {
namespace {

bool is_in_range(const auto& /*message*/) { return true; }

// `stopped` is the last kind.
bool is_in_range(const Failure& failure) {
  return failure.kind <= ErrorKind::stopped && failure.signal >= 0 && failure.signal < 128;
}

bool is_in_range(const Started& started) {
  return started.local_rank >= 0 && started.local_rank < started.local_size;
}

}  // namespace

std::string encode_message(const Message& message) { return wire::encode(message); }

Message decode_message(std::string_view frame) {
  static_assert(std::is_same_v<std::variant_alternative_t<0, Message>, Greeting>);
  if (std::string_view rest = frame; wire::read<std::uint8_t>(rest) == 0) {
    if (auto name = wire::read<std::string>(rest); name != protocol_name) return Greeting{name};
  }
  auto message = wire::decode<Message>(frame);
  if (!std::visit([](const auto& body) { return is_in_range(body); }, message))
    throw wire::Malformed();
  return message;
}

Seconds heartbeat_interval(Seconds limit) {
  return limit > Seconds::zero() ? std::min(limit / 5, Seconds(1)) : Seconds(1);
}

}  // namespace lockstep::detail

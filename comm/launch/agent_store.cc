#include "comm/launch/agent_store.h"

#include <system_error>

#include "base/wire.h"

namespace lockstep::detail {
namespace {

// A request is one of these bytes and its fields. A key or a value is a u64 length and the bytes.
enum class Query : std::uint8_t { validate = 0, set = 1, get = 3, ping = 13 };
constexpr std::uint32_t magic = 0x3C85F7CE;

std::string blob(const std::string& bytes) {
  return wire::encode<std::uint64_t>(bytes.size()) + bytes;
}

[[noreturn]] void not_an_agent() {
  throw std::system_error(std::make_error_code(std::errc::protocol_error));
}

}  // namespace

AgentStore::AgentStore(const std::string& host, int port, Deadline deadline)
    : deadline_(deadline), socket_(connect_tcp(host, port, deadline)) {
  send_all(socket_, wire::encode(Query::validate) + wire::encode(magic), deadline_);
  confirm();
}

void AgentStore::set(const std::string& key, const std::string& value) {
  send_all(socket_, wire::encode(Query::set) + blob(key) + blob(value), deadline_);
  confirm();
}

std::string AgentStore::get(const std::string& key) {
  send_all(socket_, wire::encode(Query::get) + blob(key), deadline_);
  const auto length =
      wire::decode<std::uint64_t>(receive_exactly(socket_, sizeof(std::uint64_t), deadline_));
  if (length > 4096) not_an_agent();
  return receive_exactly(socket_, length, deadline_);
}

// Neither validate nor set has a reply, so a ping shows that they were taken.
void AgentStore::confirm() {
  const std::string nonce = "lock";
  send_all(socket_, wire::encode(Query::ping) + nonce, deadline_);
  if (receive_exactly(socket_, nonce.size(), deadline_) != nonce) not_an_agent();
}

}  // namespace lockstep::detail

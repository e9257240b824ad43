#include "comm/launch/agent_store.h"

#include "base/wire.h"

namespace lockstep::detail {
namespace {

// A request is one of these bytes and its fields. A key or a value is a u64 length and the bytes.
enum class Query : std::uint8_t { validate = 0, set = 1, get = 3 };
constexpr std::uint32_t magic = 0x3C85F7CE;

std::string blob(const std::string& bytes) {
  return wire::encode<std::uint64_t>(bytes.size()) + bytes;
}

}  // namespace

AgentStore::AgentStore(const std::string& host, int port, Deadline deadline)
    : deadline_(deadline), socket_(connect_tcp(host, port, deadline)) {
  send_all(socket_, wire::encode(Query::validate) + wire::encode(magic), deadline_);
}

void AgentStore::set(const std::string& key, const std::string& value) {
  send_all(socket_, wire::encode(Query::set) + blob(key) + blob(value), deadline_);
  // A set has no reply, and PyTorch before 2.5 has no ping.
  if (get(key) != value) throw_system_error(EPROTO);
}

std::string AgentStore::get(const std::string& key) {
  send_all(socket_, wire::encode(Query::get) + blob(key), deadline_);
  const auto length =
      wire::decode<std::uint64_t>(receive_exactly(socket_, sizeof(std::uint64_t), deadline_));
  if (length > 4096) throw_system_error(EPROTO);
  return receive_exactly(socket_, length, deadline_);
}

}  // namespace lockstep::detail

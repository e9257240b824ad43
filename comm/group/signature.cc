#include "comm/group/signature.h"

#include <array>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace lockstep::detail {
namespace {

template <class... Values>
std::uint64_t hash_of(Values... values) {
  const std::array<std::uint64_t, sizeof...(values)> words{static_cast<std::uint64_t>(values)...};
  return XXH3_64bits(words.data(), sizeof(words));
}

std::uint64_t balance_of(const Operation& operation) {
  const int rank = operation.group->rank;
  std::uint64_t balance = 0;
  for (int member = 0; member < operation.group->size(); ++member) {
    balance += hash_of(rank, member, operation.outgoing(member).elements());
    balance -= hash_of(member, rank, operation.incoming(member).elements());
  }
  return balance;
}

std::uint64_t sign_buffer(const ConstBuffer& buffer) {
  std::uint64_t hash = hash_of(buffer.dtype());
  for (const std::int64_t length : buffer.shape()) hash = hash_of(hash, length);
  return hash;
}

std::uint64_t with_label(std::uint64_t hash, std::string_view label) {
  return label.empty() ? hash : XXH3_64bits_withSeed(label.data(), label.size(), hash);
}

}  // namespace

std::uint64_t sign_sent(const Operation& operation) {
  return with_label(sign_buffer(operation.in), operation.label());
}

std::uint64_t sign_received(const Operation& operation) {
  return with_label(sign_buffer(operation.out), operation.received_label());
}

Signature sign_collective(const Operation& operation, std::uint64_t number) {
  const ConstBuffer subject = operation.subject();
  const std::uint64_t payload = operation.uneven ? hash_of(subject.dtype()) : sign_buffer(subject);
  const std::uint64_t call = std::uint64_t(operation.root) << 32 |
                             std::uint64_t(operation.verb) << 16 |
                             std::uint64_t(operation.op) << 8 | std::uint64_t(operation.uneven);
  return {
      .hash = with_label(hash_of(operation.group->id, number, call, payload), operation.label()),
      .balance = operation.uneven ? balance_of(operation) : 0};
}

}  // namespace lockstep::detail

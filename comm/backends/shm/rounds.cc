#include "comm/backends/shm/rounds.h"

#include "base/bytes.h"

namespace lockstep::detail::shm {

void Rounds::begin(const Membership& group, const Signature& signature) {
  members_ = group.world_ranks;
  signature_ = signature;
  arrivals_.resize(members_.size());
}

void Rounds::put(int member, std::span<const std::byte> data) {
  const int peer = members_[member];
  pairs_[peer].filled = data.size() > sizeof(Header::data);
  stream_bytes(data.data(), data.size(),
               pairs_[peer].filled ? slot(peer, true) : next_header(peer).data.data());
}

// Two headers in turn are enough: a peer's header shows that it has done with our one before.
bool Rounds::meet(bool more) {
  waiter_.throw_if_aborted();
  for (const int peer : members_) {
    if (peer == rank_) continue;
    Header& header = next_header(peer);
    header.signature = signature_;
    header.more = more;
    header.in_slot = pairs_[peer].filled;
    header.number.store(++pairs_[peer].headers, std::memory_order_release);
  }
  Waiter::publish();
  for (const int peer : members_) waiter_.wake(peer);

  bool same_call = true;
  std::uint64_t balance = signature_.balance;
  for (std::size_t member = 0; member < members_.size(); ++member) {
    const int peer = members_[member];
    if (peer == rank_) continue;
    Pair& pair = pairs_[peer];
    const Header& header = region_.channel(peer, rank_).headers[pair.headers % 2];
    waiter_.await(peer,
                  [&] { return header.number.load(std::memory_order_acquire) == pair.headers; });
    same_call = same_call && header.signature.hash == signature_.hash;
    balance += header.signature.balance;
    more = more || header.more;
    arrivals_[member] = header.in_slot ? slot(peer, false) : header.data.data();
    if (std::exchange(pair.filled, false) || header.in_slot) pair.swapped = !pair.swapped;
  }
  if (!same_call || balance != 0) throw Disagreement();
  return more;
}

}  // namespace lockstep::detail::shm

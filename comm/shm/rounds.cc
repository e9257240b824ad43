#include "comm/shm/rounds.h"

#include <algorithm>

#include "comm/bytes.h"

namespace lockstep::detail::shm {

void Rounds::begin(const Membership& group, const Signature& signature) {
  members_ = group.world_ranks;
  signature_ = signature;
  arrivals_.resize(members_.size());
}

void Rounds::put(int member, std::span<const std::byte> data) {
  const int peer = members_[member];
  pairs_[peer].filled = data.size() > sizeof(Note::data);
  stream_bytes(data.data(), data.size(),
               pairs_[peer].filled ? tray(peer, true) : next_note(peer).data.data());
}

// Two notes in turn are enough: a peer's note shows that it has done with our one before.
bool Rounds::meet(bool more) {
  waiter_.throw_if_aborted();
  for (const int peer : members_) {
    if (peer == rank_) continue;
    Note& note = next_note(peer);
    note.signature = signature_;
    note.more = more;
    note.in_tray = pairs_[peer].filled;
    note.number.store(++pairs_[peer].notes, std::memory_order_release);
  }
  Waiter::publish();
  for (const int peer : members_) waiter_.wake(peer);

  bool same_call = true;
  std::uint64_t balance = signature_.balance;
  for (std::size_t member = 0; member < members_.size(); ++member) {
    const int peer = members_[member];
    if (peer == rank_) continue;
    Pair& pair = pairs_[peer];
    const Note& note = region_.channel(peer, rank_).notes[pair.notes % 2];
    waiter_.await(peer, [&] { return note.number.load(std::memory_order_acquire) == pair.notes; });
    same_call = same_call && note.signature.hash == signature_.hash;
    balance += note.signature.balance;
    more = more || note.more;
    arrivals_[member] = note.in_tray ? tray(peer, false) : note.data.data();
    if (std::exchange(pair.filled, false) || note.in_tray) pair.swapped = !pair.swapped;
  }
  if (!same_call || balance != 0) throw Disagreement();
  return more;
}

}  // namespace lockstep::detail::shm

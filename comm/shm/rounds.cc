#include "comm/shm/rounds.h"

namespace lockstep::detail::shm {

using std::memory_order_acquire;
using std::memory_order_release;

void Rounds::begin(const Membership& group, const Signature& signature) {
  signature_ = signature;
  if (group.id == group_id_) return;
  await_readers();
  group_id_ = group.id;
  peers_ = members_ = group.world_ranks;
  std::erase(peers_, rank_);
  outboxes_.resize(members_.size());
}

bool Rounds::meet(bool more) {
  waiter_.throw_if_aborted();
  for (const int peer : peers_) {
    const std::uint64_t number = ++notes_with_[peer];
    Note& note = region_.channel(rank_, peer).notes[number % 2];
    note.signature = signature_;
    note.outbox = rides_ ? Note::in_note : rounds_ % 2;
    note.data = riding_;
    note.more = more;
    note.number.store(number, memory_order_release);
  }
  Waiter::publish();
  for (const int peer : peers_) waiter_.wake(peer);
  ++rounds_;
  rides_ = false;

  bool same_call = true;
  std::uint64_t balance = signature_.balance;
  for (std::size_t member = 0; member < members_.size(); ++member) {
    const int peer = members_[member];
    if (peer == rank_) continue;
    const std::uint64_t number = notes_with_[peer];
    const Note& note = region_.channel(peer, rank_).notes[number % 2];
    waiter_.await(peer, [&] { return note.number.load(memory_order_acquire) == number; });
    same_call = same_call && note.signature.hash == signature_.hash;
    balance += note.signature.balance;
    more = more || note.more;
    outboxes_[member] =
        note.outbox == Note::in_note ? note.data.data() : region_.outbox(peer, note.outbox);
  }
  if (!same_call || balance != 0) throw Disagreement();
  return more;
}

void Rounds::end() {
  for (const int peer : peers_) {
    region_.channel(peer, rank_).notes_read.store(notes_with_[peer], memory_order_release);
  }
}

// A reader has all that it needs, and is only copying. So it is not asked to wake anyone.
void Rounds::await_readers() {
  for (const int peer : peers_) {
    const Channel& channel = region_.channel(rank_, peer);
    waiter_.await(Waiter::nobody, [&] {
      return channel.notes_read.load(memory_order_acquire) == notes_with_[peer];
    });
  }
}

}  // namespace lockstep::detail::shm

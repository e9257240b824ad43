#include <algorithm>

#include "comm/backends/shm/collectives.h"

namespace lockstep::detail::shm {
namespace {

using std::memory_order_acquire;
using std::memory_order_release;

/// One end of a message. Pieces are numbered along their channel, and an empty message has one.
class End {
 public:
  End(const Region& region, int from, int to, std::size_t bytes, bool used = true)
      : region_(region),
        channel_(region.channel(from, to)),
        sender_(from),
        receiver_(to),
        bytes_(bytes),
        piece_bytes_(region.send_buffer_bytes()),
        first_(channel_.pieces_read.load(memory_order_acquire)),
        next_(first_),
        end_(first_ +
             (used ? std::max<std::size_t>((bytes_ + piece_bytes_ - 1) / piece_bytes_, 1) : 0)) {}

  bool has_pieces_left() const { return next_ < end_; }
  bool is_all_read() const {
    return first_ == end_ || channel_.pieces_read.load(memory_order_acquire) == end_;
  }

  bool can_write() const {
    return has_pieces_left() && next_ < channel_.pieces_read.load(memory_order_acquire) + 2;
  }
  bool can_read() const {
    return has_pieces_left() && next_ < channel_.pieces_sent.load(memory_order_acquire);
  }

  /// Read it only when `can_read`.
  const Envelope& envelope() const { return channel_.envelope; }
  bool is_at_start() const { return next_ == first_; }

  void write(const Envelope& envelope, const void* in, const Waiter& waiter) {
    if (is_at_start()) channel_.envelope = envelope;
    stream_bytes(static_cast<const std::byte*>(in) + offset(), length(), send_buffer());
    channel_.pieces_sent.store(++next_, memory_order_release);
    Waiter::publish();
    waiter.wake(receiver_);
  }

  void read(void* out, const Waiter& waiter) {
    stream_bytes(send_buffer(), length(), static_cast<std::byte*>(out) + offset());
    channel_.pieces_read.store(++next_, memory_order_release);
    Waiter::publish();
    waiter.wake(sender_);
  }

 private:
  std::size_t offset() const { return (next_ - first_) * piece_bytes_; }
  std::size_t length() const { return std::min(piece_bytes_, bytes_ - offset()); }
  std::byte* send_buffer() const { return region_.send_buffer(sender_, next_); }

  const Region& region_;
  Channel& channel_;
  int sender_;
  int receiver_;
  std::size_t bytes_;
  std::size_t piece_bytes_;
  std::uint64_t first_;
  std::uint64_t next_;
  std::uint64_t end_;
};

}  // namespace

void pass_messages(const Operation& call, const Region& region, Waiter& waiter) {
  const std::vector<int>& ranks = call.group->world_ranks;
  const int own = ranks[call.group->rank];
  End sending(region, own, ranks[call.to], call.in.bytes(), call.sends());
  End receiving(region, ranks[call.from], own, call.out.bytes(), call.receives());
  const Envelope envelope{.signature = sign_message(call, call.in)};
  const Signature expected = sign_message(call, call.out);
  const auto done = [&] { return !receiving.has_pieces_left() && sending.is_all_read(); };

  while (!done()) {
    waiter.await(Waiter::anyone,
                 [&] { return sending.can_write() || receiving.can_read() || done(); });
    waiter.throw_if_aborted();
    if (sending.can_write()) sending.write(envelope, call.in.data(), waiter);
    if (!receiving.can_read()) continue;
    if (receiving.is_at_start() && !expected.fits(receiving.envelope().signature))
      throw Disagreement();
    receiving.read(call.out.data(), waiter);
  }
}

void send_packet(int rank, int to, const Envelope& envelope, std::span<const std::byte> payload,
                 const Region& region, Waiter& waiter) {
  End sending(region, rank, to, payload.size());
  while (sending.has_pieces_left()) {
    waiter.await(to, [&] { return sending.can_write(); });
    sending.write(envelope, payload.data(), waiter);
  }
  waiter.await(to, [&] { return sending.is_all_read(); });
}

void listen(int rank, Recipient& recipient, const Region& region, Waiter& waiter) {
  int from = 0;
  // Each search begins after the last sender, so that none is starved.
  const auto find_sender = [&] {
    for (int tried = 0; tried < region.ranks(); ++tried) {
      from = (from + 1) % region.ranks();
      if (End(region, from, rank, 0).can_read()) return true;
    }
    return false;
  };
  while (true) {
    waiter.await(Waiter::anyone, find_sender);
    const Envelope envelope = region.channel(from, rank).envelope;
    const std::span room = recipient.room_for(from, envelope);
    for (End receiving(region, from, rank, room.size()); receiving.has_pieces_left();) {
      waiter.await(from, [&] { return receiving.can_read(); });
      receiving.read(room.data(), waiter);
    }
    // An answer comes after our sending thread has read what it answers. ThreadSanitizer cannot
    // follow that order through another process, so this load states it.
    region.channel(rank, from).pieces_sent.load(memory_order_acquire);
    recipient.take(from, envelope);
  }
}

}  // namespace lockstep::detail::shm

#include <algorithm>

#include "comm/backends/shm/collectives.h"

namespace lockstep::detail::shm {
namespace {

using std::memory_order_acquire;
using std::memory_order_release;

/// One end of a message. Pieces are numbered along their channel, and an empty message has one.
class End {
 public:
  End(const Region& region, int from, int to, const ConstBuffer& buffer, std::uint64_t signature,
      bool used)
      : region_(region),
        channel_(region.channel(from, to)),
        sender_(from),
        signature_(signature),
        bytes_(buffer.bytes()),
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

  void write(const ConstBuffer& in) {
    if (next_ == first_) channel_.message_signature = signature_;
    stream_bytes(static_cast<const std::byte*>(in.data()) + offset(), length(), send_buffer());
    channel_.pieces_sent.store(++next_, memory_order_release);
  }

  void read(const Buffer& out) {
    if (next_ == first_ && channel_.message_signature != signature_) throw Disagreement();
    stream_bytes(send_buffer(), length(), static_cast<std::byte*>(out.data()) + offset());
    channel_.pieces_read.store(++next_, memory_order_release);
  }

 private:
  std::size_t offset() const { return (next_ - first_) * piece_bytes_; }
  std::size_t length() const { return std::min(piece_bytes_, bytes_ - offset()); }
  std::byte* send_buffer() const { return region_.send_buffer(sender_, next_); }

  const Region& region_;
  Channel& channel_;
  int sender_;
  std::uint64_t signature_;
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
  const int to = ranks[call.to];
  const int from = ranks[call.from];
  End sending(region, own, to, call.in, sign_sent(call), call.sends());
  End receiving(region, from, own, call.out, sign_received(call), call.receives());
  const auto done = [&] { return !receiving.has_pieces_left() && sending.is_all_read(); };

  while (!done()) {
    waiter.await(Waiter::anyone,
                 [&] { return sending.can_write() || receiving.can_read() || done(); });
    waiter.throw_if_aborted();
    if (sending.can_write()) {
      sending.write(call.in);
      Waiter::publish();
      waiter.wake(to);
    }
    if (receiving.can_read()) {
      receiving.read(call.out);
      Waiter::publish();
      waiter.wake(from);
    }
  }
}

}  // namespace lockstep::detail::shm

// For each message:
//
//   1. The higher rank sends the lower one a ready signal, and is still free to serve its other
//      message.
//   2. The lower rank, when it is free, signals back, and is now bound to this message.
//   3. The higher rank, when it is free, is bound too. The two swap signatures and queue it.
//
// A bound rank waits only for a higher one that is inside its call, so there is no cycle of
// waiting. Both ends are bound to a message at one time, so all ranks queue in one order.
#include "comm/backends/nccl/turns.h"

#include <array>
#include <atomic>

#include "comm/backends/gloo/transfers.h"
#include "comm/group/signature.h"

namespace lockstep::detail {
namespace {

constexpr std::uint8_t ready = 1;

struct Half {
  bool awaited = false;
  bool sending = false;
  int peer = 0;
  std::uint64_t signature = 0;

  // Two ranks may have a message in each direction, so each end has a stream for its signals.
  Stream own_stream() const { return sending ? Stream::from_sender : Stream::from_receiver; }
  Stream peers_stream() const { return sending ? Stream::from_receiver : Stream::from_sender; }
};

void swap_signatures(const Half& half, gloo::Context& world) {
  std::uint64_t peers = 0;
  Transfers transfers(world);
  transfers.recv(std::as_writable_bytes(std::span(&peers, 1)), half.peer, half.peers_stream());
  transfers.send(std::as_bytes(std::span(&half.signature, 1)), half.peer, half.own_stream());
  transfers.wait();
  if (peers != half.signature) throw Disagreement();
}

}  // namespace

void take_turns(const Operation& operation, gloo::Context& world,
                const std::function<void(bool sending, int peer)>& queue) {
  const std::vector<int>& ranks = operation.group->world_ranks;
  std::array halves{
      Half{operation.sends(), true, ranks[operation.to], sign_sent(operation)},
      Half{operation.receives(), false, ranks[operation.from], sign_received(operation)}};

  // One buffer for both signals, because Gloo can wait for either receive only then.
  std::array<std::uint8_t, 2> signals{};
  const auto listener = world.createUnboundBuffer(signals.data(), signals.size());
  Transfers sent(world);
  for (std::size_t i = 0; i < halves.size(); ++i) {
    const Half& half = halves[i];
    if (!half.awaited) continue;
    listener->recv(half.peer, Transfers::slot(half.peers_stream()), i, 1);
    if (world.rank > half.peer) sent.send(ready, half.peer, half.own_stream());
  }

  while (halves[0].awaited || halves[1].awaited) {
    listener->waitRecv();
    // Gloo does not say which came. Its thread may be writing the first signal just now, but then
    // both have come, and either answer is right.
    Half& half = halves[halves[0].awaited && std::atomic_ref(signals[0]).load() == ready ? 0 : 1];
    half.awaited = false;
    if (world.rank < half.peer) sent.send(ready, half.peer, half.own_stream());
    swap_signatures(half, world);
    queue(half.sending, half.peer);
  }
  sent.wait();
}

}  // namespace lockstep::detail

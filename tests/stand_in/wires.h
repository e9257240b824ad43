// What the members of a stand-in communicator share: one piece of memory, with a lane from each to
// each. A dead peer is waited for.
//
// Within a host, a send ends only when its last byte has been received. Between hosts NCCL uses
// sockets, and a send ends as soon as its last piece is in the lane, where an abort can drop it.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>

#include <nccl.h>

namespace stand_in {

struct Lane;

/// One end of one message.
struct Transfer {
  Lane* lane;
  bool sending;
  bool crosses_hosts;
  std::byte* data;
  std::size_t bytes_left;
  bool all_handed_over = false;

  /// Returns whether it has ended.
  bool advance();
};

class Wires {
 public:
  static ncclUniqueId make_id();

  Wires(const ncclUniqueId& id, int size, int rank);

  int size() const { return size_; }
  int rank() const { return rank_; }

  /// ncclInProgress until all have joined. ncclInvalidUsage if two are on one GPU of one host.
  ncclResult_t joined();

  /// Fails if the peer's end of this message belongs to another `call`, or comes at another place
  /// among the two ranks' messages on other communicators.
  Transfer post(int peer, bool sending, std::byte* data, std::size_t bytes, std::uint64_t call);

  /// A lane opens at first use, when both ends have come.
  static bool is_open(const Transfer& transfer);

  /// Empties this member's outgoing lanes, as an abort stops the thread that feeds the sockets.
  void drop_unsent();

  void leave();
  bool all_have_left() const;

 private:
  struct Shared;

  Shared* shared_ = nullptr;
  int size_;
  int rank_;
  std::map<int, std::uint64_t> with_peer_;  ///< Messages so far.
  int id_maker_ = 0;
  int id_descriptor_ = -1;
};

}  // namespace stand_in

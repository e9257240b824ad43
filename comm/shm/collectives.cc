#include "comm/shm/collectives.h"

#include <algorithm>

#include "comm/group/reduction.h"

namespace lockstep::detail::shm {
namespace {

// Reading this much more than is needed costs less than a second round.
constexpr std::size_t cheap_to_read = std::size_t{32} << 10;

/// A lane holds whole elements of any dtype and, unless it is tiny, whole cache lines.
std::size_t lane_within(std::size_t bytes) {
  const std::size_t unit = bytes >= cache_line ? cache_line : sizeof(double);
  return bytes / unit * unit;
}

}  // namespace

void Collectives::run(const Operation& call, const Signature& signature) {
  rounds_.begin(*call.group, signature);

  const int size = call.group->size();
  if (call.verb == Verb::barrier || call.verb == Verb::subgroup) {
    rounds_.meet(false);
  } else if (call.verb == Verb::all_reduce && size > 2 &&
             call.out.bytes() * (size - 2) > cheap_to_read) {
    all_reduce_in_slices(call);
  } else {
    exchange(call);
  }
  rounds_.end();
}

/// Each byte is copied once into an outbox, and once out of it by each member that wants it.
void Collectives::exchange(const Operation& call) {
  parcels_.plan(call);
  const std::size_t lanes = Parcels::lanes_of(call);
  const std::size_t bytes = call.subject().bytes();
  // Tiny data saves a trip between cores by riding in the notes.
  const bool rides = !call.uneven && lanes * bytes <= sizeof(Note::data);
  const std::size_t lane_bytes = rides ? bytes : lane_within(piece_bytes_ / lanes);
  bool more = true;
  for (std::size_t offset = 0; more; offset += lane_bytes) {
    more = rounds_.meet(
        parcels_.pack(offset, lane_bytes, rides ? rounds_.room_in_notes() : rounds_.outbox()));
    parcels_.unpack(offset, lane_bytes, rounds_.outboxes());
  }
  parcels_.keep_own();
}

/// Two rounds a piece: each member reduces one slice, and then all copy the results. A member reads
/// 2(n-1)/n of the buffer, where `exchange` would have it read n-1 whole ones.
void Collectives::all_reduce_in_slices(const Operation& call) {
  const int rank = call.group->rank;
  const int size = call.group->size();
  const std::size_t full_piece = lane_within(piece_bytes_ / size) * size;
  terms_.resize(size);

  std::span rest(static_cast<std::byte*>(call.out.data()), call.out.bytes());
  while (!rest.empty()) {
    const std::span piece = rest.first(std::min(full_piece, rest.size()));
    rest = rest.subspan(piece.size());
    const std::size_t lines = (piece.size() + cache_line - 1) / cache_line;
    const auto start = [&](int member) {
      return std::min(lines * member / size * cache_line, piece.size());
    };
    const auto slice = [&](int member) {
      return piece.subspan(start(member), start(member + 1) - start(member));
    };

    for (int member = 0; member < size; ++member) {
      if (member != rank)
        copy_bytes(slice(member).data(), slice(member).size(), rounds_.outbox() + start(member));
    }
    rounds_.meet(true);
    for (int member = 0; member < size; ++member) {
      terms_[member] = (member == rank ? piece.data() : rounds_.outboxes()[member]) + start(rank);
    }
    reduce_terms(terms_, call.out.dtype(), call.op, slice(rank));
    copy_bytes(slice(rank).data(), slice(rank).size(), rounds_.outbox());
    rounds_.meet(!rest.empty());
    for (int member = 0; member < size; ++member) {
      if (member != rank)
        copy_bytes(rounds_.outboxes()[member], slice(member).size(), slice(member).data());
    }
  }
}

}  // namespace lockstep::detail::shm

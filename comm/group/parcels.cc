#include "comm/group/parcels.h"

#include <algorithm>
#include <cstring>

#include "comm/group/reduction.h"

namespace lockstep::detail {
namespace {

std::span<std::byte> bytes_in(const Buffer& buffer) {
  return {static_cast<std::byte*>(buffer.data()), buffer.bytes()};
}

std::span<const std::byte> bytes_in(const ConstBuffer& buffer) {
  return {static_cast<const std::byte*>(buffer.data()), buffer.bytes()};
}

template <class Byte>
std::span<Byte> piece_of(std::span<Byte> whole, std::size_t offset, std::size_t most) {
  return offset < whole.size() ? whole.subspan(offset, std::min(most, whole.size() - offset))
                               : std::span<Byte>();
}

}  // namespace

std::size_t Parcels::lanes_of(const Operation& call) {
  return call.is<Verb::scatter, Verb::reduce_scatter, Verb::all_to_all>()
             ? std::max(call.group->size() - 1, 1)
             : 1;
}

void Parcels::plan(const Operation& call) {
  rank_ = call.group->rank;
  size_ = call.group->size();
  lanes_ = lanes_of(call);
  reduces_ = call.reduces() && size_ > 1;
  dtype_ = call.out.dtype();
  op_ = call.op;
  own_ = {};
  sent_.assign(lanes_, {});
  received_.assign(size_, {});
  terms_.resize(size_);

  const bool is_root = rank_ == call.root;
  if (call.verb == Verb::broadcast) {
    if (!is_root) received_[call.root] = bytes_in(call.out);
    if (is_root && size_ > 1) sent_[0] = bytes_in(call.out);
  } else if (call.verb == Verb::all_reduce || call.verb == Verb::reduce) {
    const bool everyone = call.verb == Verb::all_reduce;
    if (everyone || is_root) own_ = received_[rank_] = bytes_in(call.out);
    if (size_ > 1 && (everyone || !is_root)) sent_[0] = bytes_in(call.out);
  } else {
    for (int member = 0; member < size_; ++member) {
      const Input outgoing = bytes_in(call.outgoing(member));
      if (member == rank_) own_ = outgoing;
      if (member != rank_ && !outgoing.empty()) sent_[lane(rank_, member)] = outgoing;
      received_[member] = bytes_in(call.incoming(member));
    }
  }
}

bool Parcels::pack(std::size_t offset, std::size_t lane_bytes, std::byte* outbox) const {
  bool more = false;
  for (const Input& whole : sent_) {
    const Input piece = piece_of(whole, offset, lane_bytes);
    copy_bytes(piece.data(), piece.size(), outbox);
    outbox += lane_bytes;
    more = more || whole.size() > offset + lane_bytes;
  }
  return more;
}

void Parcels::unpack(std::size_t offset, std::size_t lane_bytes,
                     std::span<const std::byte* const> outboxes) {
  for (int member = 0; member < size_; ++member) {
    if (member == rank_) continue;
    terms_[member] = outboxes[member] + (lane(member, rank_) * lane_bytes);
    const Output out = piece_of(received_[member], offset, lane_bytes);
    if (!reduces_) copy_bytes(terms_[member], out.size(), out.data());
  }
  const Output out = piece_of(received_[rank_], offset, lane_bytes);
  if (!reduces_ || out.empty()) return;
  terms_[rank_] = own_.data() + offset;
  reduce_terms(terms_, dtype_, op_, out);
}

void Parcels::keep_own() const {
  const Output out = received_[rank_];
  if (!reduces_ && own_.data() != out.data()) copy_bytes(own_.data(), out.size(), out.data());
}

}  // namespace lockstep::detail

#include "comm/group/direct_exchange.h"

#include "base/bytes.h"
#include "comm/group/reduction.h"

namespace lockstep::detail {
namespace {

template <bool Writable>
auto bytes_in(const BasicBuffer<Writable>& buffer) {
  using Byte = std::conditional_t<Writable, std::byte, const std::byte>;
  return std::span(static_cast<Byte*>(buffer.data()), buffer.bytes());
}

}  // namespace

void DirectExchange::plan(const Operation& call) {
  const int size = call.group->size();
  rank_ = call.group->rank;
  reduces_ = call.reduces() && size > 1;
  dtype_ = call.out.dtype();
  op_ = call.op;
  sent_.resize(size);
  received_.resize(size);

  if (!call.is<Verb::broadcast, Verb::reduce, Verb::all_reduce>()) {
    for (int member = 0; member < size; ++member) {
      sent_[member] = bytes_in(call.outgoing(member));
      received_[member] = bytes_in(call.incoming(member));
    }
    return;
  }
  const std::span<std::byte> x = bytes_in(call.out);
  const auto x_if_it_goes = [&](int from, int to) {
    const bool goes =
        call.verb == Verb::all_reduce || call.root == (call.verb == Verb::reduce ? to : from);
    return goes ? x : std::span<std::byte>();
  };
  for (int member = 0; member < size; ++member) {
    sent_[member] = x_if_it_goes(rank_, member);
    received_[member] = x_if_it_goes(member, rank_);
  }
}

void DirectExchange::unpack(std::size_t offset, std::size_t length,
                            std::span<const std::byte*> arrivals) const {
  if (reduces_) {
    arrivals[rank_] = piece_of(sent_[rank_], offset, length).data();
    reduce_terms(arrivals, dtype_, op_, piece_of(received_[rank_], offset, length));
    return;
  }
  for (int member = 0; member < std::ssize(received_); ++member) {
    const std::span<std::byte> out = piece_of(received_[member], offset, length);
    if (member != rank_) stream_bytes(arrivals[member], out.size(), out.data());
  }
}

void DirectExchange::keep_own() const {
  const std::span<std::byte> out = received_[rank_];
  if (!reduces_ && sent_[rank_].data() != out.data())
    stream_bytes(sent_[rank_].data(), out.size(), out.data());
}

}  // namespace lockstep::detail

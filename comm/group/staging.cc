#include "comm/group/staging.h"

#include "base/gpu/waiting.h"

namespace lockstep::detail {
namespace {

template <bool Writable>
Buffer shaped_like(const BasicBuffer<Writable>& model, const Buffer& memory) {
  return {memory.data(), model.dtype(), model.shape(), memory.device()};
}

template <bool Writable>
Buffer room_for(const BasicBuffer<Writable>& buffer, Scratch& scratch, Device device) {
  return shaped_like(buffer, scratch.reserve(buffer.dtype(), buffer.elements(), device));
}

/// The parts lie end to end.
template <bool Writable>
Parts room_for(const BasicParts<Writable>& parts, Scratch& scratch, Device device) {
  if (parts.list() == nullptr) return room_for(parts.flat(), scratch, device);
  const std::int64_t elements = total_elements(parts, static_cast<int>(parts.list()->size()));
  const Buffer whole = scratch.reserve(parts.list()->front().dtype(), elements, device);
  std::vector<Buffer> list;
  std::int64_t begin = 0;
  for (const auto& part : *parts.list()) {
    list.push_back(shaped_like(part, whole.slice(begin, begin + part.elements())));
    begin += part.elements();
  }
  return list;
}

void move(const ConstBuffer& in, const Buffer& out) { transfer(in, out, gpu::Stream::comm); }

template <bool Writable>
void move_parts(const BasicParts<Writable>& in, const Parts& out) {
  if (in.list() == nullptr) return move(in.flat(), out.flat());
  for (std::size_t i = 0; i < in.list()->size(); ++i) move((*in.list())[i], (*out.list())[i]);
}

bool reads_out(const Operation& call) {
  return call.verb == Verb::broadcast ? call.is_root() : call.is<Verb::all_reduce, Verb::reduce>();
}

bool writes_out(const Operation& call) {
  if (call.verb == Verb::broadcast) return !call.is_root();
  return call.verb == Verb::reduce ? call.is_root() : call.uses_out();
}

}  // namespace

// An operation has at most one input and one output, each a buffer or parts.
const Operation& Staging::bring_to(Device device, const Operation& operation) {
  staged_ = operation;
  if (operation.uses_in()) {
    const Buffer room = room_for(operation.in, inputs_, device);
    move(operation.in, room);
    staged_.in = room;
  }
  if (operation.uses_in_parts()) {
    const Parts room = room_for(operation.in_parts, inputs_, device);
    move_parts(operation.in_parts, room);
    staged_.in_parts = room;
  }
  if (operation.uses_out()) staged_.out = room_for(operation.out, outputs_, device);
  if (reads_out(operation)) move(operation.out, staged_.out);
  if (operation.uses_out_parts())
    staged_.out_parts = room_for(operation.out_parts, outputs_, device);
  return staged_;
}

void Staging::bring_back(const Operation& operation) const {
  if (writes_out(operation)) move(staged_.out, operation.out);
  if (operation.uses_out_parts()) move_parts(staged_.out_parts, operation.out_parts);
  // A call on host memory has ended when it returns, even one that only sends.
  if (!operation.handover) gpu::wait_for(gpu::Stream::comm);
}

}  // namespace lockstep::detail

#include "comm/backends/gloo/collectives.h"

#include <gloo/allgather.h>
#include <gloo/allgatherv.h>
#include <gloo/allreduce.h>
#include <gloo/broadcast.h>
#include <gloo/gather.h>
#include <gloo/reduce.h>
#include <gloo/scatter.h>

#include "base/bytes.h"
#include "comm/backends/gloo/transfers.h"
#include "comm/group/packing.h"
#include "comm/group/reduction.h"

namespace lockstep::detail {
namespace {

using Context = GlooCollectives::Context;
constexpr auto bytes_of = Transfers::bytes_of;

template <class Count, bool Writable>
std::vector<Count> part_bytes(const BasicParts<Writable>& parts, int size) {
  std::vector<Count> counts(size);
  for (int member = 0; member < size; ++member) {
    counts[member] = static_cast<Count>(parts.part(member, size).bytes());
  }
  return counts;
}

/// Calls `visit(member, slice)` with each member's slice of `packed`.
template <bool Writable, class Visit>
void for_each_slice(const BasicParts<Writable>& parts, int size, const Buffer& packed,
                    Visit visit) {
  std::int64_t begin = 0;
  for (int member = 0; member < size; ++member) {
    const std::int64_t end = begin + parts.part(member, size).elements();
    visit(member, packed.slice(begin, end));
    begin = end;
  }
}

void unpack_output(const Operation& call, const Buffer& packed) {
  for_each_slice(call.out_parts, call.group->size(), packed, [&](int member, const Buffer& slice) {
    copy_bytes(slice, call.out_part(member));
  });
}

/// Every member sends each other member its part directly: one round, each byte sent once. This
/// stands in for gatherv and scatterv, which Debian's Gloo lacks, and is its all-to-all without the
/// need to pack parts.
template <class Incoming>
void exchange_parts(const Operation& call, const Context& context, Incoming incoming) {
  Transfers transfers(*context);
  // All receives first, since each is announced to its sender and must not queue behind data. And
  // each member starts with another, so that they do not all send to one.
  for (int distance = 1; distance < context->size; ++distance) {
    const int from = (context->rank + context->size - distance) % context->size;
    if (incoming(from).elements() > 0) transfers.recv(incoming(from), from, Stream::parts);
  }
  for (int distance = 1; distance < context->size; ++distance) {
    const int to = (context->rank + distance) % context->size;
    if (call.outgoing(to).elements() > 0) transfers.send(call.outgoing(to), to, Stream::parts);
  }
  copy_bytes(call.outgoing(context->rank), incoming(context->rank));
  transfers.wait();
}

void exchange_parts(const Operation& call, const Context& context) {
  exchange_parts(call, context, [&](int member) { return call.incoming(member); });
}

void broadcast(const Operation& call, const Context& context) {
  gloo::BroadcastOptions options(context);
  options.setOutput(bytes_of(call.out), call.out.bytes());
  options.setRoot(call.root);
  gloo::broadcast(options);
}

void scatter(const Operation& call, const Context& context) {
  gloo::ScatterOptions options(context);
  if (call.uses_in_parts()) {
    std::vector<char*> parts(context->size);
    for (int member = 0; member < context->size; ++member) {
      parts[member] = bytes_of(call.in_part(member));
    }
    options.setInputs(parts, call.out.bytes());
  }
  options.setOutput(bytes_of(call.out), call.out.bytes());
  options.setRoot(call.root);
  gloo::scatter(options);
}

/// Gloo's own reducers count in `int` and lose NaN, so it gets ours.
template <class Options>
void set_reduction(Options& options, const Buffer& x, ReduceOp op) {
  with_element_type(x.dtype(), [&]<class T>(T) { options.setOutput(x.data<T>(), x.elements()); });
  options.setReduceFunction(combiner_for(x.dtype(), op));
}

}  // namespace

void GlooCollectives::run(const Operation& call, const Context& context) {
  switch (call.verb) {
    case Verb::broadcast:
      broadcast(call, context);
      break;
    case Verb::all_reduce:
    case Verb::reduce:
      reduce(call, context);
      break;
    case Verb::gather:
      call.uneven ? exchange_parts(call, context) : gather(call, context);
      break;
    case Verb::scatter:
      call.uneven ? exchange_parts(call, context) : scatter(call, context);
      break;
    case Verb::all_gather:
    case Verb::split:
      all_gather(call, context);
      break;
    case Verb::reduce_scatter:
      reduce_scatter(call, context);
      break;
    case Verb::all_to_all:
      exchange_parts(call, context);
      break;
    default:
      throw std::logic_error(std::string(call.name()) + " is not a collective");
  }
}

/// A ring: each member sends about 2(n-1)/n of the buffer.
void GlooCollectives::reduce(const Operation& call, const Context& context) {
  const Buffer& x = call.out;
  const bool gets_result = call.verb == Verb::all_reduce || context->rank == call.root;
  const DType dtype = dtype_for_terms(x.dtype(), call.op);

  // Gloo leaves partial sums on members that are not the root, so those work on a copy.
  const bool in_place = gets_result && dtype == x.dtype();
  const Buffer work = in_place ? x : output_scratch_.reserve(dtype, x.elements());
  copy_terms(x, work);

  if (call.verb == Verb::all_reduce) {
    gloo::AllreduceOptions options(context);
    set_reduction(options, work, call.op);
    gloo::allreduce(options);
  } else if (context->size == 2) {
    // A ring would first swap halves, and so send half as much again.
    Transfers transfers(*context);
    const Buffer other = input_scratch_.reserve(dtype, gets_result ? x.elements() : 0);
    gets_result ? transfers.recv(other, 1 - call.root, Stream::parts)
                : transfers.send(work, call.root, Stream::parts);
    transfers.wait();
    combiner_for(dtype, call.op)(work.data(), work.data(), other.data(), other.elements());
  } else {
    gloo::ReduceOptions options(context);
    set_reduction(options, work, call.op);
    options.setRoot(call.root);
    gloo::reduce(options);
  }
  if (gets_result && call.op == ReduceOp::mean) divide(work, context->size, x);
}

/// Each member collects its part from everyone and reduces them in rank order: (n-1)/n of the
/// input sent, as in a ring. Gloo has this only in its old interface. The output may be the
/// member's own part.
void GlooCollectives::reduce_scatter(const Operation& call, const Context& context) {
  const Buffer& out = call.out;
  const std::int64_t length = out.elements();
  const Buffer all = input_scratch_.reserve(out.dtype(), context->size * length);
  const auto part = [&](int member) { return all.slice(member * length, (member + 1) * length); };
  exchange_parts(call, context, part);

  std::vector<const std::byte*> terms(context->size);
  for (int member = 0; member < context->size; ++member)
    terms[member] = static_cast<std::byte*>(part(member).data());
  reduce_terms(terms, out.dtype(), call.op, {static_cast<std::byte*>(out.data()), out.bytes()});
}

void GlooCollectives::gather(const Operation& call, const Context& context) {
  gloo::GatherOptions options(context);
  const Buffer out = call.uses_out_parts()
                         ? joined_or_scratch(call.out_parts, context->size, output_scratch_)
                         : Buffer();
  options.setInput(bytes_of(call.in), call.in.bytes());
  if (call.uses_out_parts()) options.setOutput(bytes_of(out), out.bytes());
  options.setRoot(call.root);
  gloo::gather(options);
  if (call.uses_out_parts()) unpack_output(call, out);
}

/// A ring: each member passes on every part but one.
void GlooCollectives::all_gather(const Operation& call, const Context& context) {
  const Buffer out = joined_or_scratch(call.out_parts, context->size, output_scratch_);
  if (out.elements() == 0) return;
  for_each_slice(call.out_parts, context->size, out, [&](int member, const Buffer& slice) {
    if (member == context->rank) copy_bytes(call.in, slice);
  });
  if (call.uneven) {
    gloo::AllgathervOptions options(context);
    options.setOutput(bytes_of(out), part_bytes<std::size_t>(call.out_parts, context->size));
    gloo::allgatherv(options);
  } else {
    gloo::AllgatherOptions options(context);
    options.setOutput(bytes_of(out), out.bytes());
    gloo::allgather(options);
  }
  unpack_output(call, out);
}

}  // namespace lockstep::detail

#include "comm/backends/gloo/collectives.h"

#include <utility>

#include <gloo/allgather.h>
#include <gloo/allgatherv.h>
#include <gloo/allreduce.h>
#include <gloo/broadcast.h>
#include <gloo/reduce.h>

#include "base/bytes.h"
#include "comm/backends/gloo/transfers.h"
#include "comm/group/packing.h"
#include "comm/group/reduction.h"

namespace lockstep::detail {
namespace {

using Context = GlooCollectives::Context;
constexpr auto bytes_of = Transfers::bytes_of;

/// Every member sends each other member its part directly: one round, and each byte sent once.
/// Gloo's own gather, scatter and all-to-all do the same, but need parts of one length that lie end
/// to end. `incoming(member)` is where that member's part goes.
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

void broadcast(const Operation& call, const Context& context) {
  gloo::BroadcastOptions options(context);
  options.setOutput(bytes_of(call.out), call.out.bytes());
  options.setRoot(call.root);
  gloo::broadcast(options);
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
    case Verb::all_gather:
    case Verb::split:
      all_gather(call, context);
      break;
    case Verb::reduce_scatter:
      reduce_scatter(call, context);
      break;
    case Verb::gather:
    case Verb::scatter:
    case Verb::all_to_all:
      exchange_parts(call, context, [&](int member) { return call.incoming(member); });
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

/// A ring: each member passes on every part but one.
void GlooCollectives::all_gather(const Operation& call, const Context& context) {
  const Buffer out = joined_or_scratch(call.out_parts, context->size, output_scratch_);
  if (out.elements() == 0) return;
  const auto for_each_slice = [&](auto visit) {
    std::int64_t end = 0;
    for (int member = 0; member < context->size; ++member) {
      const std::int64_t begin = std::exchange(end, end + call.out_part(member).elements());
      visit(member, out.slice(begin, end));
    }
  };
  for_each_slice([&](int member, const Buffer& slice) {
    if (member == context->rank) copy_bytes(call.in, slice);
  });
  if (call.uneven) {
    std::vector<std::size_t> sizes(context->size);
    for (int member = 0; member < context->size; ++member)
      sizes[member] = call.out_part(member).bytes();
    gloo::AllgathervOptions options(context);
    options.setOutput(bytes_of(out), sizes);
    gloo::allgatherv(options);
  } else {
    gloo::AllgatherOptions options(context);
    options.setOutput(bytes_of(out), out.bytes());
    gloo::allgather(options);
  }
  for_each_slice(
      [&](int member, const Buffer& slice) { copy_bytes(slice, call.out_part(member)); });
}

}  // namespace lockstep::detail

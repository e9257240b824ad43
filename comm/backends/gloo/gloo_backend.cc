// Runs collectives on Gloo's own algorithms, and fills the gaps that those leave.
#include <gloo/allgather.h>
#include <gloo/allgatherv.h>
#include <gloo/allreduce.h>
#include <gloo/broadcast.h>
#include <gloo/reduce.h>

#include "base/bytes.h"
#include "comm/backends/choice.h"
#include "comm/backends/gloo/mesh.h"
#include "comm/backends/gloo/signatures.h"
#include "comm/backends/gloo/streams.h"
#include "comm/group/direct_exchange.h"
#include "comm/group/reduction.h"
#include "comm/group/staging.h"

namespace lockstep::detail {
namespace {

using Context = std::shared_ptr<gloo::Context>;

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
  options.setOutput(Transfers::bytes_of(call.out), call.out.bytes());
  options.setRoot(call.root);
  gloo::broadcast(options);
}

/// Gloo's own reducers count in `int` and lose NaN, so it gets ours.
template <class Options>
void set_reduction(Options& options, const Buffer& x, ReduceOp op) {
  with_element_type(x.dtype(), [&]<class T>(T) { options.setOutput(x.data<T>(), x.elements()); });
  options.setReduceFunction(combiner_for(x.dtype(), op));
}

class GlooBackend : public Backend {
 public:
  explicit GlooBackend(const BackendSetup& setup)
      : mesh_(setup),
        streams_(setup.with_prefix("streams")),
        world_(Membership::everyone(setup.world_size, setup.rank)),
        checks_(setup.options.check_signatures) {}

  std::string_view name() const override { return "gloo"; }

  void connect() override {
    mesh_.connect();
    everyone_ = mesh_.view(world_).get();
  }

  void abort(const Error& /*cause*/) override {
    mesh_.abort();
    streams_.abort();
  }

  void collective(const Operation& call, const Signature& signature) override {
    if (call.settings && call.settings->overlaps && call.uneven && !call.was_compared &&
        call.is<Verb::all_gather, Verb::all_to_all>())
      return streams_.exchange(call, signature);
    const Context& context = mesh_.view(*call.group);
    if (!call.uneven &&
        lanes_of(call) * call.subject().bytes() <= SignatureExchange::room(context->size)) {
      ride_with_signatures(call, signature, *context);
      return;
    }
    if (checks_ && !call.was_compared) signatures_.compare(signature, *context);
    if (call.verb == Verb::broadcast) {
      broadcast(call, context);
    } else if (call.verb == Verb::reduce_scatter) {
      reduce_scatter(call, context);
    } else if (call.reduces()) {
      reduce(call, context);
    } else if (call.is<Verb::all_gather, Verb::split>()) {
      all_gather(call, context);
    } else {
      exchange_parts(call, context, [&](int member) { return call.incoming(member); });
    }
  }

  /// The sender offers its signature and its data together. Gloo moves nothing before the receive
  /// is posted, and that happens only if the signature fits: a longer message than expected would
  /// end the process from Gloo's own thread.
  void point_to_point(const Operation& call) override {
    const std::vector<int>& ranks = call.group->world_ranks;
    const Signature offered = sign_message(call, call.in);
    Signature received;
    Transfers transfers(*everyone_);
    if (call.sends()) {
      transfers.send(std::as_bytes(std::span(&offered, 1)), ranks[call.to],
                     Stream::message_signature);
      transfers.send(call.in, ranks[call.to], Stream::message);
    }
    if (call.receives()) {
      transfers.recv(std::as_writable_bytes(std::span(&received, 1)), ranks[call.from],
                     Stream::message_signature);
      {
        const trace::Span span("waiting", trace::Lane::waiting);
        transfers.wait_for_receives();
      }
      if (!sign_message(call, call.out).fits(received)) throw Disagreement();
      transfers.recv(call.out, ranks[call.from], Stream::message);
    }
    transfers.wait();
  }

  void send_packet(int to, const Envelope& envelope, std::span<const std::byte> payload) override {
    Transfers transfers(*everyone_);
    transfers.send(std::as_bytes(std::span(&envelope, 1)), to, Stream::envelope);
    if (!payload.empty()) transfers.send(payload, to, Stream::payload);
    transfers.wait();
  }

  void listen(Recipient& recipient) override {
    std::vector<int> others = world_.world_ranks;
    std::erase(others, world_.rank);
    Envelope envelope;
    const auto inbox = everyone_->createUnboundBuffer(&envelope, sizeof(envelope));
    while (true) {
      int from = 0;
      inbox->recv(others, Transfers::slot(Stream::envelope));
      inbox->waitRecv(&from);
      const std::span room = recipient.room_for(from, envelope);
      Transfers transfers(*everyone_);
      if (!room.empty()) transfers.recv(room, from, Stream::payload);
      transfers.wait();
      recipient.take(from, envelope);
    }
  }

 private:
  /// A payload has a lane for each member if they get different bytes, and else one for all.
  static std::size_t lanes_of(const Operation& call) {
    return call.is<Verb::scatter, Verb::reduce_scatter, Verb::all_to_all>() ? call.group->size()
                                                                            : 1;
  }

  void ride_with_signatures(const Operation& call, const Signature& signature,
                            gloo::Context& context) {
    const std::size_t lanes = lanes_of(call);
    const std::size_t bytes = call.subject().bytes();
    direct_.plan(call);
    for (std::size_t lane = 0; lane < lanes; ++lane) {
      // In a call with one lane, the root gets whatever anyone does.
      const auto sent = direct_.sent_to(lanes == 1 ? call.root : static_cast<int>(lane));
      std::ranges::copy(sent, signatures_.payload(context.size) + (lane * bytes));
    }
    signatures_.compare(signature, context, lanes * bytes);
    for (const std::byte*& payload : signatures_.payloads())
      payload += lanes == 1 ? 0 : context.rank * bytes;
    direct_.unpack(0, bytes, signatures_.payloads());
    direct_.keep_own();
  }

  /// A ring: each member sends about 2(n-1)/n of the buffer.
  void reduce(const Operation& call, const Context& context) {
    const Buffer& x = call.out;
    const bool gets_result = call.verb == Verb::all_reduce || call.is_root();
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
  void reduce_scatter(const Operation& call, const Context& context) {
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
  void all_gather(const Operation& call, const Context& context) {
    const Buffer out = joined_or_scratch(call.out_parts, context->size, output_scratch_);
    if (out.elements() == 0) return;
    std::int64_t begin = 0;
    for (int member = 0; member < context->rank; ++member)
      begin += call.out_part(member).elements();
    copy_bytes(call.in, out.slice(begin, begin + call.in.elements()));
    if (call.uneven) {
      std::vector<std::size_t> sizes(context->size);
      for (int member = 0; member < context->size; ++member)
        sizes[member] = call.out_part(member).bytes();
      gloo::AllgathervOptions options(context);
      options.setOutput(Transfers::bytes_of(out), sizes);
      gloo::allgatherv(options);
    } else {
      gloo::AllgatherOptions options(context);
      options.setOutput(Transfers::bytes_of(out), out.bytes());
      gloo::allgather(options);
    }
    std::int64_t end = 0;
    for (int member = 0; member < context->size; ++member) {
      const Buffer part = call.out_part(member);
      end += part.elements();
      copy_bytes(out.slice(end - part.elements(), end), part);
    }
  }

  Mesh mesh_;
  Streams streams_;
  Membership world_;
  gloo::Context* everyone_ = nullptr;  ///< The view of `world_`, which any thread may use.
  bool checks_;
  DirectExchange direct_;
  SignatureExchange signatures_;
  Scratch input_scratch_;
  Scratch output_scratch_;
};

}  // namespace

std::unique_ptr<Backend> make_gloo_backend(const BackendSetup& setup) {
  return std::make_unique<GlooBackend>(setup);
}

}  // namespace lockstep::detail

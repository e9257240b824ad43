#include "base/trace/recorder.h"
#include "comm/backends/choice.h"
#include "comm/backends/gloo/collectives.h"
#include "comm/backends/gloo/mesh.h"
#include "comm/backends/gloo/signatures.h"
#include "comm/backends/gloo/transfers.h"
#include "comm/group/direct_exchange.h"

namespace lockstep::detail {
namespace {

template <class T>
Buffer bytes_in(std::span<T> values) {
  return std::as_writable_bytes(values);
}

class GlooBackend : public Backend {
 public:
  explicit GlooBackend(const BackendSetup& setup)
      : mesh_(setup),
        world_(Membership::everyone(setup.world_size, setup.rank)),
        checks_(setup.options.check_signatures) {}

  std::string_view name() const override { return "gloo"; }

  void connect() override { mesh_.connect(); }
  void abort(const Error& /*cause*/) override { mesh_.abort(); }

  void collective(const Operation& operation, const Signature& signature) override {
    const auto& context = mesh_.view(*operation.group);
    if (!operation.uneven && lanes_of(operation) * operation.subject().bytes() <=
                                 SignatureExchange::room(context->size)) {
      ride_with_signatures(operation, signature, *context);
    } else {
      if (checks_ && !operation.was_compared) signatures_.compare(signature, *context);
      collectives_.run(operation, context);
    }
  }

  /// The sender offers its signature and its data together. Gloo moves nothing before the receive
  /// is posted, and that happens only if the signature fits: a longer message than expected would
  /// end the process from Gloo's own thread.
  void point_to_point(const Operation& operation) override {
    const std::vector<int>& ranks = operation.group->world_ranks;
    std::uint64_t offered = 0;
    std::uint64_t received = 0;
    Transfers transfers(*mesh_.view(world_));
    if (operation.sends()) {
      offered = sign_sent(operation);
      transfers.send(bytes_in(std::span(&offered, 1)), ranks[operation.to],
                     Stream::message_signature);
      transfers.send(operation.in, ranks[operation.to], Stream::message);
    }
    if (operation.receives()) {
      transfers.recv(bytes_in(std::span(&received, 1)), ranks[operation.from],
                     Stream::message_signature);
      {
        const trace::Span span("waiting", trace::Lane::waiting);
        transfers.wait_for_receives();
      }
      if (received != sign_received(operation)) throw Disagreement();
      transfers.recv(operation.out, ranks[operation.from], Stream::message);
    }
    transfers.wait();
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
  Mesh mesh_;
  Membership world_;
  bool checks_;
  DirectExchange direct_;
  GlooCollectives collectives_;
  SignatureExchange signatures_;
};

}  // namespace

std::unique_ptr<Backend> make_gloo_backend(const BackendSetup& setup) {
  return std::make_unique<GlooBackend>(setup);
}

}  // namespace lockstep::detail

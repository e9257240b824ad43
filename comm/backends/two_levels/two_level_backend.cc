// Shared memory within each host, and Gloo between hosts.
#include <future>
#include <map>

#include "comm/backends/choice.h"
#include "comm/backends/two_levels/relay.h"

namespace lockstep::detail {
namespace {

class TwoLevelBackend : public Backend {
 public:
  TwoLevelBackend(const BackendSetup& setup, std::vector<int> hosts, std::unique_ptr<Backend> shm)
      : hosts_(std::move(hosts), setup.rank),
        memory_(std::move(shm)),
        network_(make_gloo_backend(setup)),
        relay_(*memory_, *network_, setup.options.check_signatures) {}

  std::string_view name() const override { return "shm+gloo"; }
  int host_of(int rank) const override { return hosts_.of_rank[rank]; }

  // In this order, so that Gloo's thread is not pinned to the rank's core.
  void connect() override {
    network_->connect();
    memory_->connect();
  }

  void abort(const Error& cause) override {
    memory_->abort(cause);
    network_->abort(cause);
  }

  void collective(const Operation& operation, const Signature& signature) override {
    const Membership& group = *operation.group;
    const Tiers& tiers =
        tiers_.try_emplace({group.id, operation.root}, hosts_, group, operation.root).first->second;
    if (tiers.leaders.size() == 1) {
      Operation local = operation;
      local.group = &hosts_.in_local_ranks(group);
      memory_->collective(local, signature);
    } else if (tiers.leaders.size() == group.size()) {
      network_->collective(operation, signature);
    } else {
      relay_.run(operation, signature, tiers);
    }
  }

  void point_to_point(const Operation& operation) override {
    const auto is_near = [&](int member) {
      return hosts_.is_here(operation.group->world_ranks[member]);
    };
    Operation near = operation;
    near.group = &hosts_.in_local_ranks(*operation.group);
    const bool first_is_near = is_near(operation.sends() ? operation.to : operation.from);
    if (operation.verb != Verb::send_recv || first_is_near == is_near(operation.from)) {
      first_is_near ? memory_->point_to_point(near) : network_->point_to_point(operation);
      return;
    }
    Operation far = operation;
    near.verb = first_is_near ? Verb::send : Verb::recv;
    far.verb = first_is_near ? Verb::recv : Verb::send;
    pass_together(near, far);
  }

  // Even within a host, so that one thread can listen to all members.
  void send_packet(int to, const Envelope& envelope, std::span<const std::byte> payload) override {
    network_->send_packet(to, envelope, payload);
  }
  void listen(Recipient& recipient) override { network_->listen(recipient); }

 private:
  /// Neither may hold up the other, so one gets a thread. If one fails, the other is ended too.
  void pass_together(const Operation& near, const Operation& far) {
    std::once_flag once;
    std::exception_ptr first_failure;
    const auto pass = [&](Backend& level, const Operation& half) {
      try {
        level.point_to_point(half);
      } catch (const std::exception& error) {
        std::call_once(once, [&] { first_failure = std::current_exception(); });
        abort({ErrorKind::transport, error.what()});
      }
    };
    const auto crossing = std::async(std::launch::async, [&] { pass(*network_, far); });
    pass(*memory_, near);
    crossing.wait();
    if (first_failure) std::rethrow_exception(first_failure);
  }

  Hosts hosts_;
  std::unique_ptr<Backend> memory_;
  std::unique_ptr<Backend> network_;
  Relay relay_;
  std::map<std::pair<std::uint64_t, int>, Tiers> tiers_;  ///< By group and root.
};

}  // namespace

std::unique_ptr<Backend> make_two_level_backend(const BackendSetup& setup, std::vector<int> hosts,
                                                std::unique_ptr<Backend> shm) {
  return std::make_unique<TwoLevelBackend>(setup, std::move(hosts), std::move(shm));
}

}  // namespace lockstep::detail

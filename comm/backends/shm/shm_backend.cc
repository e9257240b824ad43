#include <algorithm>

#include <fmt/format.h>

#include "base/os/local_socket.h"
#include "base/os/process.h"
#include "comm/backends/choice.h"
#include "comm/backends/shm/collectives.h"
#include "comm/backends/shm/pinning.h"

namespace lockstep::detail {
namespace {

class ShmBackend : public Backend {
 public:
  ShmBackend(const BackendSetup& setup, std::unique_ptr<shm::Region> region)
      : setup_(setup),
        region_(std::move(region)),
        waiter_(*region_, setup.rank),
        collectives_(*region_, waiter_, setup.rank) {}

  std::string_view name() const override { return "shm"; }
  int host_of(int /*rank*/) const override { return 0; }

  void connect() override {
    pinning_ = shm::pin_ranks(setup_);
    waiter_.set_patience(pinning_.patience);
  }

  void collective(const Operation& operation, const Signature& signature) override {
    collectives_.run(operation, signature);
  }

  void point_to_point(const Operation& operation) override {
    shm::pass_messages(operation, *region_, waiter_);
  }

  void abort(const Error& /*cause*/) override { waiter_.abort(); }

 private:
  BackendSetup setup_;
  std::unique_ptr<shm::Region> region_;
  shm::Waiter waiter_;
  shm::Collectives collectives_;
  shm::Pinning pinning_;
};

/// The ranks of this host, as if they were a job of their own.
BackendSetup setup_of_host(BackendSetup setup, const std::vector<int>& hosts) {
  const int own = hosts[setup.rank];
  setup.rank = static_cast<int>(std::count(hosts.begin(), hosts.begin() + setup.rank, own));
  setup.world_size = static_cast<int>(std::ranges::count(hosts, own));
  setup.store = setup.store.prefix(fmt::format("on host {}", own));
  return setup;
}

}  // namespace

// A host's first rank makes the region and hands it over. The ranks wait only on the store, so a
// failure of the job ends the wait.
std::unique_ptr<Backend> make_shm_backend(const BackendSetup& setup, const std::vector<int>& hosts,
                                          std::string& problem) {
  const BackendSetup local = setup_of_host(setup, hosts);
  const auto giver = std::ranges::find(hosts, hosts[setup.rank]) - hosts.begin();
  int meetings = 0;
  const auto count = [&](bool yes) {
    return setup.count_ranks(fmt::format("hand-over {}", ++meetings), yes);
  };
  const auto all_manage = [&](const std::string& what, const std::function<void()>& step) {
    bool failed = false;
    try {
      step();
    } catch (const std::system_error& error) {
      failed = true;
      setup.store.compare_and_set("problem", "",
                                  fmt::format("rank {} on {} could not {}: {}", setup.rank,
                                              host_name(), what, error.what()));
    }
    return count(failed) == 0;
  };

  const std::string name = local.store.compare_and_set("socket", "", "lockstep-" + random_token());
  Descriptor memory;
  std::unique_ptr<shm::Region> region;
  const auto make = [&] {
    if (local.rank != 0) return;
    if (local.world_size > most_local_ranks) {
      throw std::system_error(std::make_error_code(std::errc::invalid_argument),
                              fmt::format("shm takes at most {} ranks", most_local_ranks));
    }
    memory = shm::Region::create(local.world_size);
  };
  const auto pass_on = [&] {
    memory =
        hand_over(name, local.rank == 0, [&] { return std::move(memory); }, [&] { count(true); });
  };
  const auto map = [&] { region = std::make_unique<shm::Region>(memory, local.world_size); };
  if (all_manage("make the memory", make) &&
      all_manage(fmt::format("reach rank {}'s local socket", giver), pass_on) &&
      all_manage("map the memory", map)) {
    return std::make_unique<ShmBackend>(local, std::move(region));
  }
  problem = setup.store.get("problem");
  return nullptr;
}

}  // namespace lockstep::detail

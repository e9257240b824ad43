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

/// Every rank calls this. Returns whether `step` worked on all of them. They wait only on the
/// store, so a failure of the job ends the wait.
bool all_manage(const BackendSetup& setup, const std::string& what,
                const std::function<void()>& step) {
  bool failed = false;
  try {
    step();
  } catch (const std::system_error& error) {
    failed = true;
    setup.store.compare_and_set(
        "problem", "",
        fmt::format("rank {} on {} could not {}: {}", setup.rank, host_name(), what, error.what()));
  }
  return setup.count_ranks(what, failed) == 0;
}

}  // namespace

// Rank 0 makes the region and hands it over. To be on one host means to be able to get it.
std::unique_ptr<Backend> make_shm_backend(const BackendSetup& setup, std::string& problem) {
  if (setup.world_size > most_local_ranks) {
    problem = fmt::format("it takes at most {} ranks", most_local_ranks);
    return nullptr;
  }
  const std::string name = setup.store.compare_and_set("socket", "", "lockstep-" + random_token());
  Descriptor memory;
  std::unique_ptr<shm::Region> region;
  int meetings = 0;
  const auto meet = [&] { setup.count_ranks(fmt::format("hand-over {}", ++meetings), true); };
  const auto make = [&] {
    if (setup.rank == 0) memory = shm::Region::create(setup.world_size);
  };
  const auto pass_on = [&] { hand_over(memory, setup.rank == 0, name, meet); };
  const auto map = [&] { region = std::make_unique<shm::Region>(memory, setup.world_size); };
  if (all_manage(setup, "make the memory", make) &&
      all_manage(setup, "reach rank 0's local socket", pass_on) &&
      all_manage(setup, "map the memory", map)) {
    return std::make_unique<ShmBackend>(setup, std::move(region));
  }
  problem = setup.store.get("problem");
  return nullptr;
}

}  // namespace lockstep::detail

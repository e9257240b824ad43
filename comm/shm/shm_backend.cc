#include "comm/shm/shm_backend.h"

#include "comm/shm/collectives.h"
#include "comm/shm/messages.h"
#include "comm/shm/seating.h"
#include "comm/shm/sharing.h"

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
    seating_ = shm::take_seats(setup_);
    waiter_.set_patience(seating_.patience);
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
  shm::Seating seating_;
};

}  // namespace

std::unique_ptr<Backend> make_shm_backend(const BackendSetup& setup, std::string& problem) {
  std::unique_ptr<shm::Region> region = shm::share_region(setup, problem);
  return region ? std::make_unique<ShmBackend>(setup, std::move(region)) : nullptr;
}

}  // namespace lockstep::detail

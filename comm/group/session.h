#pragma once

#include <atomic>
#include <mutex>

#include <lockstep/comm/call_log.h>
#include <lockstep/comm/carryover.h>

#include "comm/control/link.h"
#include "comm/group/backend.h"
#include "comm/group/executor.h"
#include "comm/group/ledger.h"
#include "comm/group/staging.h"

namespace lockstep::detail {

/// A rank's time in one job. It runs the rank's operations on its backend, and asks the control
/// plane why one has failed. Job, Group and Pending are handles to it.
class Session {
 public:
  /// Blocks until every rank has joined. `options` have nothing left to override.
  Session(Admission admission, const Link::Settings& settings, int world_size,
          const JobOptions& options);
  ~Session() { leave(); }  // NOLINT(bugprone-exception-escape): its calls were validated.

  /// Brings up the backend that `make` returns. Call it once, before any operation.
  void connect(
      const std::function<std::unique_ptr<Backend>(const JobOptions&, BackendSetup)>& make);

  /// These take validated operations.
  void run(const Operation& operation);
  Executor::Ticket start(const Operation& operation);

  /// Throws what that operation threw.
  void wait(Executor::Ticket ticket);
  Executor& executor() { return executor_; }

  /// Makes all operations in flight end now, and tells nobody yet: an exception is on its way to
  /// `fail`, and is the cause to report. If the rank goes on instead, its next call fails the job.
  void abandon();

  /// The one Membership for `world_ranks`. If it is new and includes this rank, this blocks until
  /// the other members have asked for it too.
  std::shared_ptr<const Membership> group_of(std::vector<int> world_ranks,
                                             std::source_location where);
  std::shared_ptr<const Membership> world() const { return world_; }

  Link& link() const { return *link_; }
  Store store() const { return link_->store(options_.timeout); }
  const std::string& address() const { return link_->address(); }
  const JobOptions& options() const { return options_; }
  int host_of(int rank) const { return hosts_[rank]; }
  Device device() const { return options_.device.value_or(backend_device_); }

  /// Offers `cause` as the job's failure, and returns the one that came first.
  Error fail(const std::exception_ptr& cause);

  /// Finishes queued operations and leaves the job. Returns its failure, as far as is known.
  std::optional<Error> leave();
  bool has_left() const { return left_; }

  /// Whether the rank's own code has been thrown an Error by a call. A dropped handle tells nobody.
  std::atomic<bool> failure_was_seen = false;

  std::atomic<std::int64_t> calls = 0;   ///< How many operations this rank has issued.
  std::atomic<int> shared_sums = 0;      ///< How many of its TreeSums have shared memory.
  std::shared_ptr<Carryover> carryover;  ///< If the job may regroup.

  /// For tests. Change these only while no other thread makes calls.
  std::function<void()> before_each_call;
  std::vector<CallLog*> logs;

  /// Whether the calling thread is inside an operation, as a signal handler may be.
  static bool thread_is_in_call();

 private:
  void begin_call(const Operation& operation, bool is_async);
  void execute(const Operation& operation);
  void move_data(const Operation& operation, const Signature& signature);
  void abort_backend(const Error& cause);  ///< Safe from any thread.
  void close_backend();
  Failure abandonment() const;
  Error explain(const std::exception& error, const std::string& activity);

  JobOptions options_;
  std::shared_ptr<const Membership> world_;
  std::vector<int> hosts_;   ///< By rank. They outlive the backend.
  std::mutex groups_mutex_;  ///< Guards `groups_`.
  std::map<std::vector<int>, std::shared_ptr<const Membership>> groups_;

  Ledger ledger_;
  Staging staging_;
  Device backend_device_ = Device::cpu;
  std::mutex backend_mutex_;  ///< Guards `backend_`, for `abort_backend` and whoever changes it.
  std::unique_ptr<Backend> backend_;  ///< Null before `connect` and after `close_backend`.
  std::shared_ptr<Link> link_;        ///< After the ledger and the backend, which its thread uses.
  Executor executor_;
  std::atomic<bool> abandoned_ = false;
  bool left_ = false;
  std::optional<Error> outcome_;
};

}  // namespace lockstep::detail

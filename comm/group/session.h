#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/comm/job.h>

#include "comm/backend.h"
#include "comm/control/link.h"
#include "comm/control/server.h"
#include "comm/group/executor.h"
#include "comm/group/ledger.h"
#include "comm/group/staging.h"
#include "comm/launch/placement.h"

namespace lockstep::detail {

/// All that a rank holds while it is in a job. Job, Group and Pending are handles to it.
class Session {
 public:
  /// Blocks until every rank has joined. `options` have nothing left to override.
  Session(const Placement& placement, const JobOptions& options);
  ~Session();

  /// Chooses the backend and brings it up. Call it once, before any operation.
  void connect();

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

  Store store() const { return {link_, "", options_.timeout}; }
  const std::string& backend_name() const { return options_.backend; }
  Device device() const { return options_.device.value_or(backend_device_); }

  /// Offers `cause` as the job's failure, and returns the one that came first.
  Error fail(const std::exception_ptr& cause);

  /// Finishes queued operations and leaves the job. Returns its failure, as far as is known.
  std::optional<Error> leave();

  /// Whether the rank's own code has been thrown an Error by a call. A dropped handle tells nobody.
  bool failure_was_seen() const { return failure_seen_; }
  void note_failure_seen() { failure_seen_ = true; }

  /// How many operations this rank has issued.
  std::int64_t calls() const { return calls_; }

  /// For tests that inject faults. Set it while no other thread makes calls.
  void before_each_call(std::function<void()> action) { before_call_ = std::move(action); }

  void promise_to_stop(bool holds) { link_->post(StopPromise{holds}); }

  /// Whether the calling thread is inside an operation, as a signal handler may be.
  static bool thread_is_in_call();

 private:
  void begin_call();
  void execute(const Operation& operation);
  void hand_to_backend(const Operation& operation, const Signature& signature);
  void send_trace();
  void finish_backend();
  void abort_backend(const Error& cause);
  void drop_backend();
  void fail_if_abandoned();
  void close();
  Error explain(const std::exception& error, const std::string& activity);

  int rank_;
  JobOptions options_;
  std::shared_ptr<const Membership> world_;
  std::mutex groups_mutex_;
  std::map<std::vector<int>, std::shared_ptr<const Membership>> groups_;

  std::atomic<std::int64_t> calls_ = 0;
  std::function<void()> before_call_;
  Ledger ledger_;
  std::unique_ptr<Server> server_;  ///< Only in rank 0, under a launcher that is not Lockstep's.
  std::shared_ptr<Link> link_;
  std::string address_;
  Started started_;
  std::mutex backend_mutex_;  ///< Orders `abort` against the backend's making and unmaking.
  std::unique_ptr<Backend> backend_;
  Device backend_device_ = Device::cpu;
  Staging staging_;
  Executor executor_;
  std::atomic<bool> abandoned_ = false;
  std::atomic<bool> failure_seen_ = false;
  bool left_ = false;
  std::optional<Error> outcome_;
};

}  // namespace lockstep::detail

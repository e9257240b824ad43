#include "comm/nccl/communicators.h"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <vector>

#include <fmt/format.h>

#include "comm/gpu/waiting.h"
#include "comm/group/validate.h"
#include "comm/text.h"

namespace lockstep::detail {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds watch_interval(20);

// For finalizing, which waits for members that may still have hours of other work. As long again is
// allowed for the abort that follows.
constexpr std::chrono::seconds teardown_patience(10);

// CUDA blocks a launch when its queue is full. That must not happen under the watchdog's lock.
constexpr std::size_t most_in_flight = 64;

void check(ncclResult_t result) {
  if (result != ncclSuccess && result != ncclInProgress) {
    throw NcclFailure(describe_nccl_error(result));
  }
}

ncclResult_t state_of(ncclComm_t communicator) {
  ncclResult_t state = ncclSuccess;
  const ncclResult_t result = nccl().ncclCommGetAsyncError(communicator, &state);
  return result == ncclSuccess ? state : result;
}

struct Work {
  explicit Work(const Operation& operation) : name(operation.name()), where(operation.where) {
    end.record(gpu::Stream::comm);
  }

  const char* name;
  std::source_location where;
  gpu::Event end;
};

struct Trouble {
  ErrorKind kind;
  std::string symptom;
};

}  // namespace

class Communicators::State {
 public:
  State(Seconds timeout, Report report) : timeout_(timeout), report_(std::move(report)) {}

  ncclUniqueId make_id() {
    const auto lock = enter();
    ncclUniqueId id{};
    check(nccl().ncclGetUniqueId(&id));
    return id;
  }

  ncclComm_t create(const ncclUniqueId& id, int size, int rank) {
    ncclComm_t communicator = nullptr;
    {
      const auto lock = enter();
      ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
      config.blocking = 0;
      const ncclResult_t result =
          nccl().ncclCommInitRankConfig(&communicator, size, id, rank, &config);
      if (communicator != nullptr) live_.push_back(communicator);
      check(result);
    }
    settle(communicator);
    return communicator;
  }

  void submit(ncclComm_t communicator, const std::function<ncclResult_t()>& calls) {
    gpu::poll_until([&] {
      const auto lock = enter();
      retire_finished_work();
      return in_flight_.size() < most_in_flight;
    });
    {
      const auto lock = enter();
      unwatched_work_ = true;
      check(nccl().ncclGroupStart());
      const ncclResult_t inside = calls();
      const ncclResult_t at_end = nccl().ncclGroupEnd();
      check(inside);
      check(at_end);
    }
    settle(communicator);
  }

  void watch(const Operation& operation) {
    const auto lock = enter();
    in_flight_.emplace_back(operation);
    unwatched_work_ = false;
  }

  void abort(const Error& cause) {
    const std::scoped_lock lock(orders_mutex_);
    if (!abort_cause_) abort_cause_ = cause;
    orders_changed_.notify_all();
  }

  /// Returns whether the watchdog has finished in time.
  bool close() {
    std::unique_lock lock(orders_mutex_);
    closing_ = true;
    orders_changed_.notify_all();
    return orders_changed_.wait_for(lock, 2 * teardown_patience, [this] { return closed_; });
  }

  void run_watchdog() {
    bool reported = false;
    while (!await_orders()) {
      const std::optional<Trouble> trouble = reported ? std::nullopt : look_for_trouble();
      if (!trouble) continue;
      // The coordinator may know the cause, and in any case it is the one to order the abort.
      report_(trouble->kind, trouble->symptom);
      reported = true;
    }
    end_communicators();
    const std::scoped_lock lock(orders_mutex_);
    closed_ = true;
    orders_changed_.notify_all();
  }

 private:
  std::optional<Error> abort_cause() {
    const std::scoped_lock lock(orders_mutex_);
    return abort_cause_;
  }

  /// The right to call NCCL.
  std::unique_lock<std::mutex> enter() {
    // Also before the lock, which the watchdog may hold for long.
    if (abort_cause()) throw NcclFailure("aborted");
    std::unique_lock lock(nccl_mutex_);
    if (abort_cause()) throw NcclFailure("aborted");
    use_gpu();
    return lock;
  }

  /// Until a call has left ncclInProgress, neither its communicator nor its stream may be used.
  void settle(ncclComm_t communicator) {
    gpu::poll_until([&] {
      const auto lock = enter();
      const ncclResult_t state = state_of(communicator);
      check(state);
      return state == ncclSuccess;
    });
  }

  void retire_finished_work() {
    while (!in_flight_.empty() && in_flight_.front().end.is_reached()) {
      in_flight_.pop_front();
      oldest_has_taken_ = {};
    }
  }

  /// Returns whether there are any.
  bool await_orders() {
    std::unique_lock lock(orders_mutex_);
    return orders_changed_.wait_for(lock, watch_interval,
                                    [this] { return abort_cause_ || closing_; });
  }

  std::optional<Trouble> look_for_trouble() {
    const std::scoped_lock lock(nccl_mutex_);
    const auto in_oldest = [&](std::string_view verb, const std::string& detail) {
      const Work& work = in_flight_.front();
      return fmt::format("{} {} at {}{}", verb, work.name, name_place(work.where), detail);
    };
    try {
      retire_finished_work();
    } catch (const Error& error) {
      return Trouble{error.kind(), in_oldest("failed in or before", ": ") + error.what()};
    }
    if (in_flight_.empty()) return std::nullopt;
    for (ncclComm_t communicator : live_) {
      const ncclResult_t state = state_of(communicator);
      if (state == ncclSuccess || state == ncclInProgress) continue;
      return Trouble{ErrorKind::transport,
                     in_oldest("failed in", ": " + describe_nccl_error(state))};
    }
    // Counted in looks, so that a job which was suspended is not found to be late.
    oldest_has_taken_ += watch_interval;
    if (oldest_has_taken_ < timeout_) return std::nullopt;
    return Trouble{ErrorKind::timeout, in_oldest(fmt::format("has waited {} for its GPU to finish",
                                                             name_duration(timeout_)),
                                                 ". If that is only slow, raise --timeout.")};
  }

  void end_communicators() {
    const std::scoped_lock lock(nccl_mutex_);
    if (live_.empty()) return;
    const bool unfinished = has_unfinished_work();
    if (const std::optional<Error> cause = abort_cause()) {
      if (unfinished) gpu::spoil(*cause);
    } else if (!unfinished) {
      const Clock::time_point deadline = Clock::now() + teardown_patience;
      while (!live_.empty() && finalize(live_.front(), deadline)) {
        nccl().ncclCommDestroy(live_.front());
        live_.pop_front();
      }
    }
    if (live_.empty()) return;
    // As one group: an abort waits for the GPU, where another communicator's kernel may be stuck.
    nccl().ncclGroupStart();
    for (ncclComm_t communicator : live_) nccl().ncclCommAbort(communicator);
    nccl().ncclGroupEnd();
    live_.clear();
  }

  bool has_unfinished_work() {
    try {
      use_gpu();
      retire_finished_work();
    } catch (const Error&) {
      return true;
    }
    return unwatched_work_ || !in_flight_.empty();
  }

  static bool finalize(ncclComm_t communicator, Clock::time_point deadline) {
    ncclResult_t state = nccl().ncclCommFinalize(communicator);
    if (state != ncclSuccess && state != ncclInProgress) return false;
    gpu::poll_until([&] {
      state = state_of(communicator);
      return state != ncclInProgress || Clock::now() >= deadline;
    });
    return state == ncclSuccess;
  }

  Seconds timeout_;
  Report report_;

  std::mutex nccl_mutex_;  ///< For every call into NCCL, and the four below.
  std::deque<ncclComm_t> live_;
  std::deque<Work> in_flight_;
  bool unwatched_work_ = false;
  Seconds oldest_has_taken_{};

  std::mutex orders_mutex_;  ///< Never held for long, so that `abort` does not block.
  std::condition_variable orders_changed_;
  std::optional<Error> abort_cause_;
  bool closing_ = false;
  bool closed_ = false;
};

Communicators::Communicators(Seconds timeout, Report report)
    : state_(std::make_shared<State>(timeout, std::move(report))),
      watchdog_([state = state_] { state->run_watchdog(); }) {}

Communicators::~Communicators() { state_->close() ? watchdog_.join() : watchdog_.detach(); }

ncclUniqueId Communicators::make_id() { return state_->make_id(); }

ncclComm_t Communicators::create(const ncclUniqueId& id, int size, int rank) {
  return state_->create(id, size, rank);
}

void Communicators::submit(ncclComm_t communicator, const std::function<ncclResult_t()>& calls) {
  state_->submit(communicator, calls);
}

void Communicators::watch(const Operation& operation) { state_->watch(operation); }
void Communicators::abort(const Error& cause) { state_->abort(cause); }

}  // namespace lockstep::detail

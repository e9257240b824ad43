#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <thread>

#include "comm/group/operation.h"

namespace lockstep::detail {

/// Runs a rank's operations one at a time, in the order issued.
///
/// A blocking call runs on the caller's own thread once the queue is empty, so a program without
/// asynchronous calls pays for no hand-over and starts no thread.
class Executor {
 public:
  explicit Executor(std::function<void(const Operation&)> execute) : execute_(std::move(execute)) {}
  ~Executor() { stop(); }

  void run(const Operation& operation);
  std::shared_future<void> start(const Operation& operation);

  /// Finishes what was issued. Later calls throw.
  void stop();

 private:
  void check_not_stopped() const;
  void work();

  std::function<void(const Operation&)> execute_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::packaged_task<void()>> queue_;
  bool busy_ = false;
  bool stopped_ = false;
  std::thread worker_;
};

}  // namespace lockstep::detail

#include "comm/group/executor.h"

#include "comm/errors.h"

namespace lockstep::detail {

void Executor::run(const Operation& operation) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return queue_.empty() && !busy_; });
  check_not_stopped();
  busy_ = true;
  lock.unlock();
  std::exception_ptr failure;
  try {
    execute_(operation);
  } catch (...) {
    failure = std::current_exception();
  }
  lock.lock();
  busy_ = false;
  changed_.notify_all();
  if (failure) std::rethrow_exception(failure);
}

std::shared_future<void> Executor::start(const Operation& operation) {
  const std::scoped_lock lock(mutex_);
  check_not_stopped();
  if (!worker_.joinable()) worker_ = std::thread([this] { work(); });
  queue_.emplace_back([this, operation] { execute_(operation); });
  changed_.notify_all();
  return queue_.back().get_future();
}

void Executor::stop() {
  std::unique_lock lock(mutex_);
  stopped_ = true;
  changed_.notify_all();
  changed_.wait(lock, [this] { return queue_.empty() && !busy_; });
  lock.unlock();
  if (worker_.joinable()) worker_.join();
}

void Executor::check_not_stopped() const {
  if (stopped_) bad_argument("this group's job has ended; a Group works only while its Job lives");
}

void Executor::work() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [this] { return queue_.empty() ? stopped_ : !busy_; });
    if (queue_.empty()) return;
    std::packaged_task<void()> task = std::move(queue_.front());
    queue_.pop_front();
    busy_ = true;
    lock.unlock();
    task();
    lock.lock();
    busy_ = false;
    changed_.notify_all();
  }
}

}  // namespace lockstep::detail

#include "comm/backends/nccl/backlog.h"

#include "base/os/signals.h"

namespace lockstep::detail {

struct Backlog::Work {
  explicit Work(const Operation& operation) : name(operation.name()), where(operation.where) {
    end.record(gpu::Stream::comm);
  }

  const char* name;
  Place where;
  gpu::Event end;
};

Backlog::Backlog() : follower_(start_background_thread([this] { follow(); })) {}

Backlog::~Backlog() {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
    changed_.notify_all();
  }
  follower_.join();
}

void Backlog::add(const Operation& operation) {
  auto work = std::make_shared<Work>(operation);
  const std::scoped_lock lock(mutex_);
  work_.push_back(std::move(work));
}

std::size_t Backlog::refresh() {
  std::unique_lock lock(mutex_);
  while (!work_.empty()) {
    const std::shared_ptr<Work> first = work_.front();
    lock.unlock();
    const bool has_ended = first->end.is_reached();
    lock.lock();
    if (!has_ended) break;
    if (work_.empty() || work_.front() != first) continue;  // The other thread was quicker.
    work_.pop_front();
    ++ended_;
    if (work_.empty()) changed_.notify_all();
  }
  return work_.size();
}

std::optional<Backlog::Oldest> Backlog::oldest() const {
  const std::scoped_lock lock(mutex_);
  if (work_.empty()) return std::nullopt;
  return Oldest{work_.front()->name, work_.front()->where, ended_, failure_};
}

bool Backlog::empties_within(Seconds patience) const {
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, patience, [this] { return work_.empty(); });
}

void Backlog::follow() {
  std::unique_lock lock(mutex_);
  while (!changed_.wait_for(lock, std::chrono::milliseconds(10), [this] { return closing_; })) {
    lock.unlock();
    try {
      refresh();
    } catch (const Error& error) {
      lock.lock();
      failure_ = error;
      return;
    }
    lock.lock();
  }
}

}  // namespace lockstep::detail

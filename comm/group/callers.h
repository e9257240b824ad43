#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <set>

namespace lockstep::detail {

/// The threads of a rank that make calls. While one is blocked in a call, another may still make
/// the call that frees it. So a rank can be deadlocked only if no thread can go on.
///
/// Libraries keep threads that never make a call, and those must not hide a deadlock. So this asks
/// Linux what each thread is doing:
///
///     running                        may call
///     blocked in a call              may not
///     waiting on a lock, for ever    may not, since only another thread can wake it
///     any other wait                 may call, unless the thread is a bystander
class Callers {
 public:
  /// Marks this thread as inside a call, and as one that makes calls.
  class Inside {
   public:
    explicit Inside(Callers& callers) {
      if (own_.callers != callers.id_) own_ = {callers.id_, &callers.enrol()};
      own_.is_inside->store(true, std::memory_order_relaxed);
      is_inside = true;
    }
    ~Inside() {
      own_.is_inside->store(false, std::memory_order_relaxed);
      is_inside = false;
    }
    Inside(const Inside&) = delete;
    Inside& operator=(const Inside&) = delete;
  };

  /// Whether the calling thread is inside a call, as a signal handler may be.
  static inline thread_local bool is_inside = false;

  /// Names the threads, by their ids in Linux, that are not expected to make a call. Without this,
  /// a thread is a bystander unless it is the main one or is in `sleep`. One that has made a call
  /// is never a bystander.
  void set_bystanders(std::set<int> threads);

  /// Whether any thread may make a call. It takes some microseconds for each thread.
  bool may_call() const;

 private:
  struct Enrolment {
    std::uint64_t callers;
    std::atomic<bool>* is_inside;
  };

  std::atomic<bool>& enrol();
  bool may_call(int thread) const;

  static inline thread_local Enrolment own_{};
  static inline std::atomic<std::uint64_t> made = 0;

  std::uint64_t id_ = ++made;
  mutable std::mutex mutex_;  ///< Guards all members below.
  std::map<int, std::atomic<bool>> is_inside_;
  std::optional<std::set<int>> bystanders_;
};

}  // namespace lockstep::detail

#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <thread>

#include <lockstep/base/error.h>
#include <lockstep/base/seconds.h>

#include "comm/group/operation.h"

namespace lockstep::detail {

/// The operations that are queued on the comm stream and have not been seen to end.
///
/// Any CUDA call can block behind another thread's, which may be waiting for a stuck kernel. The
/// watchdog must still be able to abort that kernel, so it only looks at this list, and a thread
/// of the list's own asks CUDA.
class Backlog {
 public:
  struct Oldest {
    const char* name;
    Place where;
    std::uint64_t number;          ///< Tells it from the next.
    std::optional<Error> failure;  ///< CUDA's, if asking about it failed.
  };

  Backlog();
  ~Backlog();

  // For the submitting thread. These call CUDA.

  /// Adds what is now on the comm stream, as the work of `operation`.
  void add(const Operation& operation);

  /// Drops what has ended, and returns how many are left.
  std::size_t refresh();

  // These never block.

  std::optional<Oldest> oldest() const;

  /// Nor does this for longer than `patience`.
  bool empties_within(Seconds patience) const;

 private:
  struct Work;

  void follow();

  /// Guards the members down to `closing_`. It is never held during a call into CUDA.
  mutable std::mutex mutex_;
  mutable std::condition_variable changed_;
  std::deque<std::shared_ptr<Work>> work_;
  std::uint64_t ended_ = 0;
  std::optional<Error> failure_;
  bool closing_ = false;
  std::thread follower_;
};

}  // namespace lockstep::detail

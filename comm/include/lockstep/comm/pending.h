// What Group's asynchronous calls take and return.
#pragma once

#include <concepts>
#include <future>
#include <utility>

#include <lockstep/comm/parts.h>

namespace lockstep {

/// An operation in flight. Leave its buffers alone until `wait()` returns or the handle is dropped.
class [[nodiscard]] Pending {
 public:
  /// A handle with nothing to wait for.
  Pending() = default;
  explicit Pending(std::shared_future<void> outcome) : outcome_(std::move(outcome)) {}

  Pending(Pending&&) noexcept = default;
  Pending& operator=(Pending&& other) noexcept;

  /// Waits, but never throws: a failure ends the job, so the rank's next call reports it.
  ~Pending();

  /// Blocks until the operation has ended. Throws Error if it failed.
  void wait() const;

  /// Whether `wait()` would return or throw without blocking.
  bool done() const;

 private:
  std::shared_future<void> outcome_;
};

/// A Buffer or Parts whose memory outlives the call. Passing a temporary vector, scalar or Tensor
/// does not compile, since it would be gone before the operation ran.
template <class Memory>
class Lasting {
 public:
  Lasting() = default;

  template <std::convertible_to<Memory> Source>
    requires detail::OutlivesCall<Source>
  Lasting(Source&& source) : memory_(std::forward<Source>(source)) {}

  const Memory& get() const { return memory_; }

 private:
  Memory memory_;
};

}  // namespace lockstep

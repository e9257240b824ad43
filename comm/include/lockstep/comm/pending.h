// What Group's asynchronous calls take and return.
#pragma once

#include <concepts>
#include <cstdint>
#include <exception>
#include <memory>
#include <utility>
#include <vector>

#include <lockstep/base/seconds.h>
#include <lockstep/comm/parts.h>

namespace lockstep {

namespace detail {
class Session;
class Strand;
struct Letter;
namespace gpu {
class Event;
}
}  // namespace detail

/// An operation in flight. Leave its buffers alone until `wait()` returns or the handle is dropped.
class [[nodiscard]] Pending {
 public:
  /// A handle with nothing to wait for.
  Pending() = default;

  Pending(Pending&&) noexcept = default;

  /// Drops the operation that this held, as the destructor does.
  Pending& operator=(Pending&& other) noexcept;

  /// Waits, but never throws: a failure is reported by the rank's next call, or by its exit status.
  /// So call `wait()` before using a result.
  ///
  /// If an exception is passing, the other members may never come. So then it waits only briefly
  /// before it abandons the operation, which ends the job even if the exception is caught.
  ~Pending();

  /// Blocks until the operation has ended. Throws Error if it failed. For GPU buffers it blocks
  /// only until the operation is queued, and puts the GPU's later work behind it.
  void wait() const;

  /// Whether the operation has ended, on the GPU too. Then `wait()` returns or throws at once.
  /// It throws too if the job has failed and work on the GPU was cut off.
  bool done() const;

  /// Blocks for at most `patience`, and returns whether `wait()` would now return or throw at once.
  bool ends_within(Seconds patience) const;

  /// The member that sent the message, for a receive on an independent group. It waits first.
  int source() const;

 private:
  friend class Group;

  /// An operation in a strand's queue, or the halves of a message in its mailbox.
  struct Awaited {
    detail::Strand* strand = nullptr;
    std::uint64_t ticket = 0;
    std::shared_ptr<detail::gpu::Event> handover;
    std::vector<std::shared_ptr<detail::Letter>> letters;
    void* stream = nullptr;  ///< The compute stream of the thread that started the operation.
  };

  Pending(std::shared_ptr<detail::Session> session, Awaited awaited);
  std::exception_ptr await_end() const;
  void bring_to_gpu() const;

  std::shared_ptr<detail::Session> session_;
  Awaited awaited_;
  int exceptions_at_start_ = std::uncaught_exceptions();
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

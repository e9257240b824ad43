#pragma once

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <stdexcept>
#include <utility>

#include "base/trace/recorder.h"
#include "comm/backends/shm/region.h"

namespace lockstep::detail::shm {

/// Waking a sleeper costs tens of microseconds, so a rank may first look again and again.
enum class Patience : std::uint8_t {
  none,   ///< Looking would spend a quota that other ranks need.
  yield,  ///< Between looks it gives its core to whoever else wants it.
  spin,   ///< It has a core to itself, so it spins for a moment even before that.
};

/// How a rank waits for others' writes, and tells them of its own.
class Waiter {
 public:
  static constexpr int anyone = -2;

  /// It waits in the role `own`, and wakes the threads of other ranks that have the role `partner`.
  Waiter(const Region& region, int rank, Role own, Role partner)
      : region_(region), rank_(rank), own_(own), partner_(partner) {}

  const Region& region() const { return region_; }
  int rank() const { return rank_; }
  void set_patience(Patience patience) { patience_ = patience; }

  /// Blocks until `ready()`, which `writer` will bring about. Throws after `abort`.
  template <class Ready>
  void await(int writer, Ready ready) {
    if (ready()) return;
    const trace::Span span("waiting", trace::Lane::waiting);
    for (int spins = patience_ == Patience::spin ? 1000 : 0; spins > 0; --spins) {
      if (ready()) return;
      relax();
    }
    if (patience_ != Patience::none && yield_until(ready)) return;
    // Either the writer sees that we sleep, or we see what it wrote.
    for (announce_sleep(writer); !ready(); announce_sleep(writer)) sleep(writer);
    own_futex().store(awake, std::memory_order_relaxed);
  }

  /// Call `publish` after writing, and then `wake` for each rank that may wait for that.
  static void publish() { std::atomic_thread_fence(std::memory_order_seq_cst); }
  void wake(int rank) const {
    const int awaited = region_.futex(rank, partner_).awaited.load(std::memory_order_relaxed);
    if (awaited == code_for(rank_) || awaited == code_for(anyone))
      signal(region_.futex(rank, partner_).awaited);
  }

  void throw_if_aborted() const {
    if (aborted_) throw std::runtime_error("aborted");
  }

  /// Safe from any thread.
  void abort() {
    aborted_ = true;
    signal(own_futex());
  }

 private:
  using Clock = std::chrono::steady_clock;

  static constexpr int awake = 0;
  static constexpr std::chrono::microseconds wakefulness{1000};

  /// What the futex holds. It is never `awake`.
  static int code_for(int writer) { return writer + 1; }

  /// If another program wants the core, a yield gives it away for milliseconds, whereas a sleeper
  /// gets it back as soon as it is woken. So after a slow yield, this takes a break from yielding.
  /// The break doubles each time that the same happens again soon after it.
  template <class Ready>
  bool yield_until(Ready ready) {
    const Clock::time_point start = Clock::now();
    for (Clock::time_point now = start; now >= end_of_break_ && now < start + wakefulness;) {
      sched_yield();
      const Clock::time_point before = std::exchange(now, Clock::now());
      if (now - before > wakefulness) {
        const bool is_soon = before < end_of_break_ + break_ + wakefulness;
        break_ = is_soon ? std::min(2 * break_, 128 * wakefulness) : wakefulness;
        end_of_break_ = now + break_;
      }
      if (ready()) return true;
    }
    return false;
  }

  static void relax() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }

  void announce_sleep(int writer) const {
    own_futex() = code_for(writer);
    publish();
  }

  void sleep(int writer) const {
    throw_if_aborted();
    syscall(SYS_futex, &own_futex(), FUTEX_WAIT, code_for(writer), nullptr, nullptr, 0);
  }

  std::atomic<std::int32_t>& own_futex() const { return region_.futex(rank_, own_).awaited; }

  static void signal(std::atomic<std::int32_t>& futex) {
    futex = awake;
    syscall(SYS_futex, &futex, FUTEX_WAKE, 1, nullptr, nullptr, 0);
  }

  const Region& region_;
  int rank_;
  Role own_;
  Role partner_;
  Patience patience_ = Patience::none;
  std::chrono::microseconds break_ = wakefulness;
  Clock::time_point end_of_break_;
  std::atomic<bool> aborted_ = false;
};

}  // namespace lockstep::detail::shm

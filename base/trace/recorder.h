// What this process spends its time on. Nothing is recorded before `start`.
#pragma once

#include <atomic>

#include "base/gpu/runtime.h"
#include "base/trace/recording.h"

namespace lockstep::detail {
namespace trace {

/// If there is a `file`, the job's merged trace is written there when it ends. That of rank 0
/// counts.
void start(int world_size, const std::string& file);

/// What there is so far, or nothing before `start`.
std::optional<Recording> snapshot();

extern std::atomic<bool> is_on;

/// Records its own lifetime. `name` must last as long as the process.
class Span {
 public:
  Span(const char* name, Lane lane) {
    if (is_on.load(std::memory_order_relaxed)) begin(name, lane);
  }
  ~Span() {
    if (name_ != nullptr) end();
  }
  Span(const Span&) = delete;
  Span& operator=(const Span&) = delete;

  bool is_recorded() const { return name_ != nullptr; }
  void describe(const Traffic& traffic, const Peers& peers) {
    traffic_ = traffic;
    peers_ = peers;
  }

 private:
  void begin(const char* name, Lane lane);
  void end() const;

  const char* name_ = nullptr;
  Lane lane_ = Lane::compute;
  Span* parent_ = nullptr;
  std::int64_t start_ = 0;
  std::int64_t in_children_ = 0;
  Traffic traffic_;
  Peers peers_;
};

}  // namespace trace

/// Names what this thread does while it lives: in Lockstep's trace, and as an NVTX range for a
/// profiler such as Nsight.
class Phase : public trace::Span {
 public:
  explicit Phase(const char* name, trace::Lane lane = trace::Lane::compute) : Span(name, lane) {
    gpu::push_range(name);
  }
  ~Phase() { gpu::pop_range(); }
};

}  // namespace lockstep::detail

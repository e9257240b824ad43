// What this process spends its time on. Nothing is recorded before `start`.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "base/gpu/runtime.h"

namespace lockstep::detail {
namespace trace {

/// Waiting is the part of a collective that is spent on members who have not come yet.
enum class Lane : std::uint8_t { compute, collectives, waiting };

/// Bytes of payload, to and from other ranks.
struct Traffic {
  std::int64_t sent = 0;
  std::int64_t received = 0;

  void operator+=(const Traffic& more) {
    sent += more.sent;
    received += more.received;
  }
  static auto fields(auto& self) { return std::tie(self.sent, self.received); }
};

/// Of a send or a receive: the world ranks at the other end, or -1, and the group's id.
struct Peers {
  int to = -1;
  int from = -1;
  std::uint64_t group = 0;

  static auto fields(auto& self) { return std::tie(self.to, self.from, self.group); }
};

/// Times are nanoseconds of the wall clock, and names are indices.
struct Event {
  std::uint32_t name = 0;
  Lane lane = Lane::compute;
  std::int64_t start = 0;
  std::int64_t length = 0;
  Traffic traffic;
  bool is_nested = false;  ///< Within another of its thread.
  Peers peers;

  static auto fields(auto& self) {
    return std::tie(self.name, self.lane, self.start, self.length, self.traffic, self.is_nested,
                    self.peers);
  }
};

/// All events of one name within outermost ones of another, without the time of those within them.
struct Total {
  std::uint32_t name = 0;
  std::uint32_t within = 0;
  Lane lane = Lane::compute;
  std::int64_t nanoseconds = 0;
  Traffic traffic;

  static auto fields(auto& self) {
    return std::tie(self.name, self.within, self.lane, self.nanoseconds, self.traffic);
  }
};

/// One rank's trace, as a value that can be sent.
struct Recording {
  std::string file;
  std::vector<std::string> names;
  std::vector<Event> events;  ///< The first ones, in the order of their ends.
  std::int64_t events_dropped = 0;
  std::vector<Total> totals;  ///< Of all.

  static auto fields(auto& self) {
    return std::tie(self.file, self.names, self.events, self.events_dropped, self.totals);
  }
};

/// The recordings, by rank, in the JSON format that Perfetto and Chrome read.
std::string to_perfetto(const std::map<int, Recording>& recordings);

/// If there is a `file`, the job's merged trace is written there when it ends. That of rank 0
/// counts.
void start(int world_size, const std::string& file);

/// What there is so far, or nothing before `start`.
std::optional<Recording> snapshot();

inline std::atomic<bool> is_on = false;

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

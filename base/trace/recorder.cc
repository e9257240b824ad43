#include "base/trace/recorder.h"

#include <algorithm>
#include <chrono>
#include <mutex>
#include <utility>

#include <lockstep/base/trace.h>

namespace lockstep {
namespace detail::trace {
namespace {

// Over all ranks. That is about 25 MB of JSON, which a browser opens with ease.
constexpr std::size_t most_events = 250'000;

template <class Clock>
std::int64_t nanoseconds() {
  return std::chrono::nanoseconds(Clock::now().time_since_epoch()).count();
}

struct Recorder {
  std::uint32_t index_of(const char* name) {
    const auto known = std::ranges::find(names, name);
    if (known != names.end()) return static_cast<std::uint32_t>(known - names.begin());
    names.push_back(name);
    recording.names.emplace_back(name);
    return static_cast<std::uint32_t>(names.size() - 1);
  }

  std::mutex mutex;  ///< Guards all members below.
  Recording recording;
  std::vector<const char*> names;
  std::size_t room = 0;
  /// The wall clock is the one that hosts share, but the steady one never jumps.
  std::int64_t to_wall_clock =
      nanoseconds<std::chrono::system_clock>() - nanoseconds<std::chrono::steady_clock>();
};

Recorder& recorder() {
  static auto& only = *new Recorder;
  return only;
}

thread_local Span* innermost = nullptr;

}  // namespace

void start(int world_size, const std::string& file) {
  Recorder& all = recorder();
  const std::scoped_lock lock(all.mutex);
  // A report is about its own run, but a trace is about the whole job.
  if (all.recording.file.empty()) all.recording = {.names = all.recording.names};
  if (!file.empty()) all.recording.file = file;
  all.room = most_events / world_size;
  all.recording.events.reserve(all.room);
  is_on = true;
}

std::optional<Recording> snapshot() {
  if (!is_on) return std::nullopt;
  const std::scoped_lock lock(recorder().mutex);
  return recorder().recording;
}

void Span::begin(const char* name, Lane lane) {
  name_ = name;
  lane_ = lane;
  parent_ = std::exchange(innermost, this);
  start_ = nanoseconds<std::chrono::steady_clock>();
}

void Span::end() const {
  const std::int64_t length = nanoseconds<std::chrono::steady_clock>() - start_;
  innermost = parent_;
  if (parent_ != nullptr) parent_->in_children_ += length;
  const Span* outermost = this;
  while (outermost->parent_ != nullptr) outermost = outermost->parent_;

  Recorder& all = recorder();
  const std::scoped_lock lock(all.mutex);
  Recording& recording = all.recording;
  const std::uint32_t name = all.index_of(name_);
  const std::uint32_t within = all.index_of(outermost->name_);
  if (recording.events.size() < all.room) {
    recording.events.push_back(
        {name, lane_, start_ + all.to_wall_clock, length, traffic_, parent_ != nullptr, peers_});
  } else {
    ++recording.events_dropped;
  }
  auto total = std::ranges::find_if(
      recording.totals, [&](const Total& t) { return t.name == name && t.within == within; });
  if (total == recording.totals.end())
    total = recording.totals.insert(total, {name, within, lane_});
  total->nanoseconds += length - in_children_;
  total->traffic += traffic_;
}

}  // namespace detail::trace

TraceRange::TraceRange(const char* name) {
  if (detail::trace::is_on)
    span_ = std::make_unique<detail::trace::Span>(name, detail::trace::Lane::compute);
  detail::gpu::push_range(name);
}

TraceRange::~TraceRange() { detail::gpu::pop_range(); }

}  // namespace lockstep

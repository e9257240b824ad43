#include "base/trace/recorder.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <mutex>
#include <utility>

#include <fmt/ranges.h>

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

/// A program that names no phases computes whenever it is not in a call.
std::vector<Event> gaps_between_calls(const Recording& recording) {
  std::vector<Event> gaps;
  std::int64_t last_end = 0;
  for (const Event& event : recording.events) {
    if (event.lane == Lane::compute) return {};
    if (event.lane != Lane::collectives) continue;
    if (last_end != 0) gaps.push_back({.start = last_end, .length = event.start - last_end});
    last_end = event.start + event.length;
  }
  return gaps;
}

std::string as_json(std::string_view text) {
  std::string escaped;
  for (const unsigned char c : text)
    escaped += c < ' ' || c == '"' || c == '\\' ? fmt::format("\\u{:04x}", c)
                                                : std::string(1, static_cast<char>(c));
  return escaped;
}

// Perfetto keeps process 0 for itself, and threads' numbers apart across processes.
int process_of(int rank) { return (4 * rank) + 4; }

/// The fields that put an event on a rank's lane, `nanoseconds` into the trace.
std::string place(int rank, Lane lane, std::int64_t nanoseconds) {
  return fmt::format(R"("pid":{},"tid":{},"ts":{:.3f})", process_of(rank),
                     process_of(rank) + 1 + static_cast<int>(lane),
                     static_cast<double>(nanoseconds) / 1000);
}

std::string event_json(const Event& event, std::string_view name, int rank, std::int64_t origin) {
  std::string json = fmt::format(R"({{"ph":"X","name":"{}",{},"dur":{:.3f})", as_json(name),
                                 place(rank, event.lane, event.start - origin),
                                 static_cast<double>(event.length) / 1000);
  if (event.lane != Lane::collectives) return json + "}";
  json += fmt::format(R"(,"args":{{"bytes sent":{},"bytes received":{})", event.traffic.sent,
                      event.traffic.received);
  if (event.peers.to >= 0) json += fmt::format(R"(,"to rank":{})", event.peers.to);
  if (event.peers.from >= 0) json += fmt::format(R"(,"from rank":{})", event.peers.from);
  return json + "}}";
}

/// An arrow from each send to its receive. Messages between two members of a group keep their
/// order, so the n-th of one side belongs to the n-th of the other.
///
/// Perfetto points an arrow at whichever of its two events began later, and a receive often begins
/// first. So the arrow leads to a short event of its own, at the receive's end.
std::string arrows(const std::map<int, Recording>& recordings, std::int64_t origin) {
  using Route = std::tuple<int, int, std::uint64_t>;
  std::map<Route, std::array<std::vector<std::int64_t>, 2>> ends;
  for (const auto& [rank, recording] : recordings) {
    for (const Event& event : recording.events) {
      const auto [to, from, group] = event.peers;
      if (to >= 0) ends[{rank, to, group}][0].push_back(event.start - origin);
      if (from >= 0) ends[{from, rank, group}][1].push_back(event.start + event.length - origin);
    }
  }
  constexpr std::string_view form = R"(,
{{"ph":"s","name":"message","cat":"message","id":{0},{1}}},
{{"ph":"X","name":"arrival",{2},"dur":0.008,"args":{{"from rank":{4}}}}},
{{"ph":"f","bp":"e","name":"message","cat":"message","id":{0},{3}}})";
  std::string json;
  std::int64_t id = 0;
  for (const auto& [route, times] : ends) {
    const auto [from, to, group] = route;
    // A few nanoseconds inside each event, so that rounding cannot put an end outside it.
    for (std::size_t i = 0; i < std::min(times[0].size(), times[1].size()) && from != to; ++i) {
      json += fmt::format(form, ++id, place(from, Lane::collectives, times[0][i] + 4),
                          place(to, Lane::collectives, times[1][i] - 12),
                          place(to, Lane::collectives, times[1][i] - 8), from);
    }
  }
  return json;
}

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

std::string to_perfetto(const std::map<int, Recording>& recordings) {
  std::int64_t origin = INT64_MAX;
  for (const auto& [rank, recording] : recordings) {
    for (const Event& event : recording.events) origin = std::min(origin, event.start);
  }
  std::vector<std::string> lines;
  for (const auto& [rank, recording] : recordings) {
    const int process = process_of(rank);
    std::string title = fmt::format("rank {}", rank);
    if (recording.events_dropped > 0)
      title += fmt::format(" ({} later events left out)", recording.events_dropped);
    lines.push_back(fmt::format(
        R"({{"ph":"M","name":"process_name","pid":{},"args":{{"name":"{}"}}}})", process, title));
    int thread = process;
    for (const char* lane : {"compute", "collectives", "waiting"}) {
      lines.push_back(fmt::format(
          R"({{"ph":"M","name":"thread_name","pid":{},"tid":{},"args":{{"name":"{}"}}}})", process,
          ++thread, lane));
    }
    for (const Event& event : recording.events) {
      if (event.name < recording.names.size())
        lines.push_back(event_json(event, recording.names[event.name], rank, origin));
    }
    for (const Event& gap : gaps_between_calls(recording))
      lines.push_back(event_json(gap, "compute", rank, origin));
  }
  return fmt::format("{{\"traceEvents\":[\n{}{}\n]}}\n", fmt::join(lines, ",\n"),
                     arrows(recordings, origin));
}

}  // namespace detail::trace

TraceRange::TraceRange(const char* name) {
  if (detail::trace::is_on)
    span_ = std::make_unique<detail::trace::Span>(name, detail::trace::Lane::compute);
  detail::gpu::push_range(name);
}

TraceRange::~TraceRange() { detail::gpu::pop_range(); }

}  // namespace lockstep

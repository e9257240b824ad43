// Recordings in the JSON format that Perfetto and Chrome read.
#include <algorithm>
#include <array>

#include <fmt/ranges.h>

#include "base/trace/recorder.h"

namespace lockstep::detail::trace {
namespace {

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

}  // namespace lockstep::detail::trace

#include "base/trace/recording.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <limits>

#include <fmt/format.h>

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

}  // namespace

std::string to_perfetto(const std::map<int, Recording>& recordings) {
  std::int64_t origin = std::numeric_limits<std::int64_t>::max();
  for (const auto& [rank, recording] : recordings) {
    for (const Event& event : recording.events) origin = std::min(origin, event.start);
  }
  std::string json = R"({"traceEvents":[)";
  const auto out = std::back_inserter(json);
  for (const auto& [rank, recording] : recordings) {
    // Perfetto keeps process 0 for itself, and threads' numbers apart across processes.
    const int process = (4 * rank) + 4;
    fmt::format_to(out,
                   R"({}{{"ph":"M","name":"process_name","pid":{},"args":{{"name":"rank {}{}"}}}})",
                   json.ends_with('[') ? "\n" : ",\n", process, rank,
                   recording.events_dropped == 0
                       ? ""
                       : fmt::format(" ({} later events left out)", recording.events_dropped));
    int thread = process;
    for (const char* lane : {"compute", "collectives", "waiting"}) {
      fmt::format_to(
          out,
          ",\n"
          R"({{"ph":"M","name":"thread_name","pid":{},"tid":{},"args":{{"name":"{}"}}}})",
          process, ++thread, lane);
    }
    const auto write = [&](const Event& event, std::string_view name) {
      fmt::format_to(out,
                     ",\n"
                     R"({{"ph":"X","name":"{}","pid":{},"tid":{},"ts":{:.3f},"dur":{:.3f})",
                     as_json(name), process, process + 1 + static_cast<int>(event.lane),
                     static_cast<double>(event.start - origin) / 1000,
                     static_cast<double>(event.length) / 1000);
      if (event.lane == Lane::collectives) {
        fmt::format_to(out, R"(,"args":{{"bytes sent":{},"bytes received":{}}})",
                       event.traffic.sent, event.traffic.received);
      }
      json += '}';
    };
    for (const Event& event : recording.events) {
      if (event.name < recording.names.size()) write(event, recording.names[event.name]);
    }
    for (const Event& gap : gaps_between_calls(recording)) write(gap, "compute");
  }
  return json + "\n]}\n";
}

}  // namespace lockstep::detail::trace

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>

#include <fmt/format.h>

#include "base/trace/recorder.h"
#include "base/wire.h"
#include "trainers/runs/html.h"
#include "trainers/runs/report.h"

namespace lockstep::detail {
namespace {

using trace::Event;
using trace::Lane;
using trace::Recording;

constexpr std::array<std::string_view, 10> phases{"forward",     "backward", "adding",  "update",
                                                  "collectives", "fetch",    "waiting", "evaluate",
                                                  "checkpoint",  "other"};

std::size_t ranks_to_draw(const Recordings& all) { return std::min<std::size_t>(all.size(), 16); }

/// Its index among `phases`. What a step does outside its parts is adding gradients.
std::size_t phase_of(std::string_view name, Lane lane) {
  if (lane != Lane::compute) name = lane == Lane::waiting ? "waiting" : "collectives";
  if (name == "step" || name == "clip") name = name == "step" ? "adding" : "update";
  return std::find(phases.begin(), phases.end() - 1, name) - phases.begin();
}

/// A wide picture of bars. Its legend is made from the bars that were drawn, so it lacks none.
class Bars {
 public:
  void add(double x, double y, double width, double height, std::size_t phase,
           const std::string& tip) {
    drawn_[phase] = phases.at(phase);
    svg += fmt::format(
        R"(<rect x="{:.2f}" y="{}" width="{:.2f}" height="{}" fill="{}"><title>{}</title></rect>)",
        x, y, width, height, colour(phase), escape(tip));
  }

  std::string to_html(double height) const {
    return legend(drawn_) +
           fmt::format(R"(<svg class="wide" viewBox="0 0 960 {}" role="img">{}</svg>)", height,
                       svg);
  }

  std::string svg;

 private:
  Legend drawn_;
};

void keep_three_steps(Recording& recording) {
  std::vector<Event> steps;
  for (const Event& event : recording.events) {
    if (steps.size() < 12 && recording.names[event.name] == "step") steps.push_back(event);
  }
  const std::int64_t begin =
      steps.empty() ? 0 : steps[steps.size() - std::min<std::size_t>(steps.size(), 3)].start;
  const std::int64_t end = steps.empty() ? 0 : steps.back().start + steps.back().length;
  std::erase_if(recording.events, [&](const Event& event) {
    return event.start < begin || event.start + event.length > end;
  });
  if (recording.events.size() > 2000) recording.events.resize(2000);
}

std::string name_bytes(std::int64_t bytes) {
  auto value = static_cast<double>(bytes);
  for (const char* unit : {"B", "kB", "MB", "GB"}) {
    if (value < 999.5) return fmt::format("{:.3g} {}", value, unit);
    value /= 1000;
  }
  return fmt::format("{:.1f} TB", value);
}

std::string name_milliseconds(double time) {
  if (time < 999.5) return fmt::format("{:.3g} ms", time);
  return fmt::format("{:.1f} s", time / 1000);
}

std::string time_per_phase(const Recordings& recordings) {
  std::vector<std::array<double, phases.size()>> seconds(recordings.size());
  std::vector<std::vector<std::string>> rows{{"seconds"}};
  rows[0].insert(rows[0].end(), phases.begin(), phases.end());
  rows[0].insert(rows[0].end(), {"sent", "received"});
  double longest = 1e-9;
  for (std::size_t rank = 0; rank < recordings.size(); ++rank) {
    const std::vector<std::string>& names = recordings[rank].names;
    trace::Traffic traffic;
    for (const trace::Total& total : recordings[rank].totals) {
      const bool is_aside =
          names[total.within] == "evaluate" || names[total.within] == "checkpoint";
      const std::size_t phase = is_aside ? phase_of(names[total.within], Lane::compute)
                                         : phase_of(names[total.name], total.lane);
      seconds[rank].at(phase) += static_cast<double>(total.nanoseconds) / 1e9;
      traffic += total.traffic;
    }
    std::vector<std::string>& row = rows.emplace_back(1, fmt::format("rank {}", rank));
    for (const double time : seconds[rank]) row.push_back(fmt::format("{:.3f}", time));
    row.insert(row.end(), {name_bytes(traffic.sent), name_bytes(traffic.received)});
    longest = std::max(longest, std::reduce(seconds[rank].begin(), seconds[rank].end()));
  }

  Bars bars;
  double y = 6;
  for (std::size_t rank = 0; rank < ranks_to_draw(recordings); ++rank, y += 24) {
    bars.svg += fmt::format(R"(<text x="0" y="{}">rank {}</text>)", y + 13, rank);
    double x = 60;
    for (std::size_t phase = 0; phase < phases.size(); ++phase) {
      const double width = 900 * seconds[rank].at(phase) / longest;
      bars.add(x, y, width, 18, phase,
               fmt::format("{}: {:.3f} s", phases.at(phase), seconds[rank].at(phase)));
      x += width;
    }
  }
  return bars.to_html(y) + table(rows);
}

std::string timeline(const Recordings& recordings) {
  std::int64_t begin = std::numeric_limits<std::int64_t>::max();
  std::int64_t end = 0;
  for (const Recording& recording : recordings) {
    for (const Event& event : recording.events) {
      begin = std::min(begin, event.start);
      end = std::max(end, event.start + event.length);
    }
  }
  if (end <= begin) return "No step was taken.";
  const auto pixels = [&](std::int64_t nanoseconds) {
    return 880 * static_cast<double>(nanoseconds) / static_cast<double>(end - begin);
  };

  Bars bars;
  double y = 6;
  for (std::size_t rank = 0; rank < ranks_to_draw(recordings); ++rank, y += 44) {
    bars.svg += fmt::format(R"(<text x="0" y="{}">rank {}</text>)", y + 21, rank);
    // Those that ended last hold the others, so they go underneath.
    const Recording& recording = recordings[rank];
    for (auto event = recording.events.rbegin(); event != recording.events.rend(); ++event) {
      const std::string& name = recording.names[event->name];
      const double x = 60 + pixels(event->start - begin);
      const std::string tip =
          fmt::format("{}: {:.3f} ms", name, static_cast<double>(event->length) / 1e6);
      const std::size_t phase = phase_of(name, name == "await" ? Lane::waiting : event->lane);
      if (event->lane != Lane::compute) bars.add(x, y + 18, pixels(event->length), 16, phase, tip);
      // While its own thread is in a call, a rank does not compute.
      const bool idles = event->lane == Lane::collectives && event->is_nested;
      if (idles)
        bars.svg +=
            fmt::format(R"(<rect x="{:.2f}" y="{}" width="{:.2f}" height="17" fill="Canvas"/>)", x,
                        y - 0.5, pixels(event->length));
      if (event->lane == Lane::compute) bars.add(x, y, pixels(event->length), 16, phase, tip);
    }
  }
  for (int tick = 0; tick <= 4; ++tick) {
    bars.svg += fmt::format(R"(<text x="{}" y="{}" text-anchor="{}">{}</text>)", 60 + (220 * tick),
                            y + 6, tick == 4 ? "end" : "start",
                            name_milliseconds(static_cast<double>(end - begin) / 4e6 * tick));
  }
  return bars.to_html(y + 12);
}

}  // namespace

Recordings gather_recordings(const Group& world) {
  Recording own = trace::snapshot().value_or(Recording{});
  keep_three_steps(own);
  const std::string bytes = wire::encode(own);
  std::vector<std::int64_t> lengths(world.size());
  world.gather(std::ssize(bytes), lengths, 0);
  std::vector<std::string> everyones(world.size());
  for (int rank = 0; rank < world.size(); ++rank) everyones[rank].resize(lengths[rank]);
  world.gatherv(bytes, everyones, 0);

  Recordings recordings(world.rank() == 0 ? world.size() : 0);
  for (std::size_t rank = 0; rank < recordings.size(); ++rank)
    recordings[rank] = wire::decode<Recording>(everyones[rank]);
  return recordings;
}

std::string timing_sections(const Recordings& recordings) {
  return section("Time and traffic",
                 "Since this job began, so without what came before a resume. Waiting is time in a "
                 "collective for ranks that have not come yet. On a GPU, these are the host's "
                 "times for queueing the work.",
                 time_per_phase(recordings)) +
         section("Three steps",
                 "For each rank, computing is above and communicating below. Where both show at "
                 "once, they overlap. Point at a bar for its name.",
                 timeline(recordings));
}

}  // namespace lockstep::detail

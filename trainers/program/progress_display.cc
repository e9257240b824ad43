#include "trainers/program/progress_display.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>

#include <fmt/format.h>

#include "comm/console.h"
#include "comm/environment.h"

namespace lockstep::program {
namespace {

/// Progress that cannot be shown is no reason to fail, least of all while a run is being saved.
template <class... Args>
void show(fmt::format_string<Args...> format, Args&&... args) {
  detail::write_fully(STDERR_FILENO, fmt::format(format, std::forward<Args>(args)...));
}

constexpr std::chrono::milliseconds bar_interval(100);
constexpr std::chrono::seconds plain_interval(10);
constexpr const char* erase_to_end = "\x1b[K";

std::size_t terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string name_time(double seconds) {
  const auto whole = static_cast<std::int64_t>(std::ceil(seconds));
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

double speed_between(const Progress& before, const Progress& now) {
  return static_cast<double>(now.samples - before.samples) / (now.seconds - before.seconds);
}

std::string name_speed(const Progress& now, const Progress& before) {
  return with_commas(std::llround(speed_between(before, now))) + " samples/s";
}

}  // namespace

ProgressDisplay::ProgressDisplay(std::int64_t epochs, const Progress& start, double target_scale)
    : epochs_(epochs),
      first_step_(start.steps),
      target_scale_(target_scale),
      on_terminal_(isatty(STDERR_FILENO) != 0 && detail::variable("TERM") != "dumb"),
      at_last_epoch_(start) {}

void ProgressDisplay::after_step(const Progress& progress) {
  const Clock::time_point now = Clock::now();
  if (now - last_shown_ < (on_terminal_ ? bar_interval : plain_interval)) return;
  last_shown_ = now;

  const double done =
      static_cast<double>(progress.steps) / static_cast<double>(progress.total_steps);
  const double elapsed = std::chrono::duration<double>(now - start_).count();
  const std::string epoch = name_epoch(progress);
  const std::string percent = fmt::format("{:3.0f}%", std::floor(100 * done));
  const std::string loss = fmt::format("loss {:.4f}", progress.epoch_loss);
  const std::string left =
      name_time(elapsed * static_cast<double>(progress.total_steps - progress.steps) /
                static_cast<double>(progress.steps - first_step_)) +
      " left";
  std::string figures =
      fmt::format("{}  {}  {}  {}", percent, loss, name_speed(progress, at_last_epoch_), left);
  if (!on_terminal_) {
    show("{}  step {}/{} {}\n", epoch, progress.steps, progress.total_steps, figures);
    return;
  }
  // A line that wraps cannot be drawn over, so on a narrow terminal the bar gives way, then
  // figures.
  const std::size_t room = terminal_columns() - 1;
  if (epoch.size() + 2 + figures.size() > room)
    figures = fmt::format("{}  {}  {}", percent, loss, left);
  if (epoch.size() + 2 + figures.size() > room) figures = fmt::format("{}  {}", percent, left);
  const std::size_t taken = epoch.size() + figures.size() + 5;
  const std::size_t width = room > taken ? std::min<std::size_t>(room - taken, 20) : 0;
  const auto filled = static_cast<std::size_t>(done * static_cast<double>(width));
  const std::string bar =
      width < 5 ? "" : fmt::format("[{:<{}}] ", std::string(filled, '='), width);
  show("{:.{}}{}\r", fmt::format("{}  {}{}", epoch, bar, figures), room, erase_to_end);
}

void ProgressDisplay::after_epoch(const Progress& progress) {
  figures_ = figures_of(progress, target_scale_);
  show("{}{}  {}  {}\n", on_terminal_ ? erase_to_end : "", name_epoch(progress), describe(figures_),
       name_speed(progress, at_last_epoch_));
  figures_["samples_per_second"] =
      std::round(epoch_speeds_.emplace_back(speed_between(at_last_epoch_, progress)));
  at_last_epoch_ = progress;
  last_shown_ = Clock::now();
}

double ProgressDisplay::samples_per_second() const {
  std::vector<double> sorted = epoch_speeds_;
  std::ranges::sort(sorted);
  return sorted.empty() ? 0 : (sorted[(sorted.size() - 1) / 2] + sorted[sorted.size() / 2]) / 2;
}

std::string ProgressDisplay::name_epoch(const Progress& progress) const {
  return fmt::format("epoch {:>{}}/{}", progress.epoch, std::to_string(epochs_).size(), epochs_);
}

std::string with_commas(std::int64_t number) {
  if (number < 1000) return std::to_string(number);
  return fmt::format("{},{:03}", with_commas(number / 1000), number % 1000);
}

}  // namespace lockstep::program

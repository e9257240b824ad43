#include "trainers/runs/progress_display.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>

#include <fmt/format.h>

#include "base/os/console.h"
#include "base/os/process.h"

namespace lockstep::detail {
namespace {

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

}  // namespace

void show(std::string_view text) { write_fully(STDERR_FILENO, printable(text)); }

std::string describe(const Figures& figures) {
  std::string text;
  if (figures.contains("train_loss")) text = fmt::format("  loss {:.4f}", figures.at("train_loss"));
  if (figures.contains("validation_loss"))
    text += fmt::format("  validation loss {:.4f}", figures.at("validation_loss"));
  if (figures.contains("test_loss"))
    text += fmt::format("  test loss {:.4f}", figures.at("test_loss"));
  if (figures.contains("test_rmse"))
    text += fmt::format("  test rmse {:.5g}", figures.at("test_rmse"));
  if (figures.contains("test_accuracy"))
    text += fmt::format("  test accuracy {:.2f}%", 100 * figures.at("test_accuracy"));
  return text.erase(0, 2);
}

ProgressDisplay::ProgressDisplay(const Trainer& trainer, const Preprocessing* preprocessing,
                                 bool is_shown)
    : tokens_per_sample_(trainer.data().input_dtype() == DType::int64
                             ? trainer.data().input_shape().elements()
                             : 0),
      epochs_(trainer.options().epochs),
      first_step_(trainer.progress().steps),
      is_shown_(is_shown),
      on_terminal_(isatty(STDERR_FILENO) != 0 && variable("TERM") != "dumb"),
      loss_(trainer.loss()),
      preprocessing_(preprocessing),
      at_last_epoch_(trainer.progress()) {}

Figures ProgressDisplay::figures_of(const Progress& progress) const {
  Figures figures =
      progress.test ? detail::figures_of(*progress.test, loss_, preprocessing_) : Figures();
  figures["train_loss"] = progress.epoch_loss;
  if (progress.validation) figures["validation_loss"] = progress.validation->loss;
  return figures;
}

void ProgressDisplay::after_step(const Progress& progress) {
  const Clock::time_point now = Clock::now();
  if (!is_shown_ || now - last_shown_ < (on_terminal_ ? bar_interval : plain_interval)) return;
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
  std::string figures = fmt::format("{}  {}  {}  {}", percent, loss, name_speed(progress), left);
  if (!on_terminal_) {
    show(fmt::format("{}  step {}/{} {}\n", epoch, progress.steps, progress.total_steps, figures));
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
  write_fully(STDERR_FILENO,
              fmt::format("{}  {}{}", epoch, bar, figures).substr(0, room) + erase_to_end + "\r");
}

Figures ProgressDisplay::after_epoch(const Progress& progress) {
  Figures figures = figures_of(progress);
  // After a regrouping, an epoch may end with no step of this job in it.
  const bool has_speed = progress.steps > at_last_epoch_.steps;
  if (is_shown_) {
    write_fully(STDERR_FILENO,
                fmt::format("{}{}  {}{}\n", on_terminal_ ? erase_to_end : "", name_epoch(progress),
                            describe(figures), has_speed ? "  " + name_speed(progress) : ""));
  }
  if (!has_speed) return figures;
  figures["samples_per_second"] =
      std::round(epoch_speeds_.emplace_back(speed_between(at_last_epoch_, progress)));
  if (tokens_per_sample_ > 0)
    figures["tokens_per_second"] =
        std::round(epoch_speeds_.back() * static_cast<double>(tokens_per_sample_));
  at_last_epoch_ = progress;
  last_shown_ = Clock::now();
  return figures;
}

double ProgressDisplay::samples_per_second() const {
  std::vector<double> sorted = epoch_speeds_;
  std::ranges::sort(sorted);
  return sorted.empty() ? 0 : (sorted[(sorted.size() - 1) / 2] + sorted[sorted.size() / 2]) / 2;
}

std::string ProgressDisplay::name_speed(const Progress& now) const {
  const double speed = speed_between(at_last_epoch_, now) *
                       static_cast<double>(std::max<std::int64_t>(tokens_per_sample_, 1));
  return fmt::format("{} {}/s", fmt::group_digits(std::llround(speed)),
                     tokens_per_sample_ > 0 ? "tokens" : "samples");
}

std::string ProgressDisplay::name_epoch(const Progress& progress) const {
  return fmt::format("epoch {:>{}}/{}", progress.epoch, std::to_string(epochs_).size(), epochs_);
}

}  // namespace lockstep::detail

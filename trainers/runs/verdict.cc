#include <fmt/ranges.h>

#include "trainers/runs/report.h"

namespace lockstep::detail {

std::vector<std::string> remarks_on(const RunResult& result) {
  std::vector<std::string> lines;
  const Progress& end = result.progress;
  if (end.best_epoch > 0) {
    lines.push_back(
        fmt::format("kept the model of epoch {}, the best of {}", end.best_epoch, end.epoch));
  }
  std::vector<std::string> errors;
  for (int i = 0; result.figures.contains(fmt::format("test_rmse_{}", i)) && i <= 10; ++i) {
    errors.push_back(
        i == 10 ? "..." : fmt::format("{:.5g}", result.figures.at(fmt::format("test_rmse_{}", i))));
  }
  if (!errors.empty())
    lines.push_back(
        fmt::format("test rmse of each target, in its own units: {}", fmt::join(errors, ", ")));
  return lines;
}

Warnings doubts_about(const RunResult& result, const Trainer& trainer,
                      const std::vector<Metric>& history) {
  // A run that was told to stop in its first epoch was only a trial.
  if (trainer.options().max_steps && result.progress.epoch == 1) return {};
  Warnings warnings;
  const Figures& figures = result.figures;
  if (figures.contains("baseline_accuracy") && figures.contains("test_accuracy")) {
    const double accuracy = figures.at("test_accuracy");
    const double baseline = figures.at("baseline_accuracy");
    if (accuracy <= baseline && accuracy < 1) {
      warnings.push_back(fmt::format(
          "the model is no better than always guessing the commonest class: on the test samples it "
          "scores {:.2f}%, and that guess {:.2f}%",
          100 * accuracy, 100 * baseline));
    }
  }
  // A model that has learned nothing lands on either side of the mean's error, by chance.
  if (figures.contains("baseline_rmse") &&
      figures.at("test_rmse") >= 0.98 * figures.at("baseline_rmse")) {
    warnings.push_back(
        fmt::format("the model is little or no better than always guessing the mean: its test rmse "
                    "is {:.5g}, and that guess has {:.5g}",
                    figures.at("test_rmse"), figures.at("baseline_rmse")));
  }
  // Early stopping has judged by other samples, and must not be overruled by the test's.
  const double loss = result.progress.test.value_or(Evaluation{}).loss;
  double lowest = loss;
  std::int64_t its_epoch = 0;
  for (const Metric& metric : history) {
    if (!metric.values.contains("test_loss") || metric.values.at("test_loss") >= lowest) continue;
    lowest = metric.values.at("test_loss");
    its_epoch = metric.epoch;
  }
  if (result.progress.best_epoch == 0 && its_epoch > 0 && loss > (1.2 * lowest) + 0.01) {
    warnings.push_back(
        fmt::format("the test loss ended at {:.4f}, well above its best of {:.4f} in epoch {}, so "
                    "the model may have overfitted. {}",
                    loss, lowest, its_epoch,
                    trainer.options().random_batches_per_epoch
                        ? "Try fewer steps, more data or nn::Dropout(0.2)"
                        : "TrainerOptions::patience = 10 may stop it in time"));
  }
  return warnings;
}

}  // namespace lockstep::detail

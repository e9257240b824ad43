#include "trainers/runs/report.h"

#include <algorithm>
#include <cmath>

#include <fmt/ranges.h>

#include <lockstep/tensor/ops.h>

#include "trainers/runs/html.h"

namespace lockstep::detail {
namespace {

using Style = Series::Style;

/// How many test samples have each pair of true and predicted class.
using Confusion = std::map<std::pair<std::int64_t, std::int64_t>, std::int64_t>;

std::string headline(const RunResult& result) {
  std::string html;
  const auto show = [&](std::string_view name, const std::string& value) {
    html += fmt::format("<div><dt>{}</dt><dd>{}</dd></div>", name, value);
  };
  const auto add = [&](const char* key, const char* name, fmt::format_string<double> form,
                       double factor) {
    if (result.figures.contains(key))
      show(name, fmt::format(form, factor * result.figures.at(key)));
  };
  add("test_accuracy", "test accuracy", "{:.2f}%", 100);
  add("baseline_accuracy", "if always the commonest class", "{:.2f}%", 100);
  add("test_rmse", "test rmse", "{:.5g}", 1);
  add("baseline_rmse", "if always the mean", "{:.5g}", 1);
  add("test_loss", "test loss", "{:.4f}", 1);
  add("train_loss", "train loss", "{:.4f}", 1);
  show("steps", std::to_string(result.progress.steps));
  show("digest", result.digest);
  return "<dl>" + html + "</dl>\n";
}

std::string curves(const Report& run) {
  const auto series = [&](const std::string& key, Style style) {
    Series one{key, style};
    std::ranges::replace(one.name, '_', ' ');
    for (const Metric& metric : run.history) {
      if (metric.values.contains(key)) one.points.emplace_back(metric.step, metric.values.at(key));
    }
    return one;
  };
  std::vector losses{series("batch_loss", Style::faint_line), series("train_loss", Style::line),
                     series("test_loss", Style::line), series("validation_loss", Style::line)};
  std::erase_if(losses, [](const Series& one) { return one.points.empty(); });
  std::string html = chart("step", losses);
  for (const char* key : {"test_accuracy", "test_rmse", "learning_rate", "gradient_norm"}) {
    if (const Series one = series(key, Style::line); !one.points.empty())
      html += chart("step", {one});
  }
  return R"(<div class="row">)" + html + "</div>";
}

Confusion confusion_of(const Report& run) {
  Confusion counts;
  for_each_output(run.model, *run.test, [&](const Tensor& outputs, const Tensor& targets) {
    const Tensor guesses = argmax(outputs, 1);
    for (std::int64_t i = 0; i < guesses.elements(); ++i)
      ++counts[{targets.at<std::int64_t>({i}), guesses.at<std::int64_t>({i})}];
  });
  return counts;
}

std::string confusion_matrix(Confusion counts, const std::vector<std::string>& labels) {
  std::string html = "<table><tr><th>true \\ predicted</th>";
  for (const std::string& label : labels) html += "<th>" + escape(label) + "</th>";
  for (std::int64_t truth = 0; truth < std::ssize(labels); ++truth) {
    std::int64_t all = 0;
    for (std::int64_t guess = 0; guess < std::ssize(labels); ++guess) all += counts[{truth, guess}];
    html += "</tr>\n<tr><th>" + escape(labels[truth]) + "</th>";
    for (std::int64_t guess = 0; guess < std::ssize(labels); ++guess) {
      const std::int64_t count = counts[{truth, guess}];
      const double share =
          count == 0 ? 0 : std::sqrt(static_cast<double>(count) / static_cast<double>(all));
      html += fmt::format(R"(<td style="background:{}{:02x}">{}</td>)",
                          colour(truth == guess ? 0 : 4), std::lround(160 * share), count);
    }
  }
  return html + "</tr></table>";
}

std::string commonest_mistakes(const Confusion& counts, const std::vector<std::string>& labels) {
  std::multimap<std::int64_t, Confusion::key_type, std::greater<>> mistakes;
  for (const auto& [pair, count] : counts) {
    if (pair.first != pair.second) mistakes.emplace(count, pair);
  }
  std::vector<std::vector<std::string>> rows{{"true", "predicted", "samples"}};
  for (const auto& [count, pair] : mistakes) {
    if (rows.size() <= 25)
      rows.push_back({labels[pair.first], labels[pair.second], std::to_string(count)});
  }
  return table(rows);
}

std::string predictions_against_truth(const Report& run, const Preprocessing& how) {
  Series dots{"predicted " + how.target, Style::dots};
  const std::int64_t stride = (run.test->size() * how.outputs / 1000) + 1;
  std::int64_t seen = 0;
  for_each_output(run.model, *run.test, [&](const Tensor& outputs, const Tensor& targets) {
    for (std::int64_t i = 0; i < outputs.elements(); ++i) {
      const Preprocessing::Scaling& scaling = how.target_scalings[i % how.outputs];
      if (seen++ % stride == 0)
        dots.points.emplace_back(scaling.undo(targets.data()[i]), scaling.undo(outputs.data()[i]));
    }
  });
  const auto [low, high] = std::ranges::minmax(dots.points);
  const Series exact{
      "exact", Style::faint_line, {{low.first, low.first}, {high.first, high.first}}};
  return R"(<div class="row">)" + chart("true " + how.target, {dots, exact}) + "</div>";
}

std::string test_section(const Report& run) {
  if (run.test == nullptr || !run.preprocessing) return "";
  const Preprocessing& how = *run.preprocessing;
  // A model of one's own may give its outputs another meaning than the preprocessing does.
  if (shape_of_outputs(run.model, *run.test) != Shape{how.outputs}) return "";
  if (how.labels.empty())
    return section("Predictions", "For up to 1,000 test samples.",
                   predictions_against_truth(run, how));
  if (how.labels.size() <= 30)
    return section("Confusion matrix", "Of the saved model, on the test samples.",
                   confusion_matrix(confusion_of(run), how.labels));
  return section("Commonest mistakes",
                 "Among the test samples. There are too many classes for a matrix.",
                 commonest_mistakes(confusion_of(run), how.labels));
}

}  // namespace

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

std::string sections_on_model(const Report& run) {
  std::string html = test_section(run);
  if (!run.description.sample_text) return html;
  return html + section("Sample", "Text that the saved model wrote by itself.",
                        "<pre>" + escape(run.description.sample_text()) + "</pre>");
}

std::string to_html(const Report& run, const std::string& on_model) {
  std::string html = headline(run.result);
  for (const std::string& line : run.description.summary) html += "<p>" + escape(line) + "</p>\n";
  for (const std::string& line : run.description.warnings)
    html += R"(<p class="warning">Warning: )" + escape(line) + "</p>\n";
  html += section(
      "Learning",
      "The train loss is each epoch's mean. The gradient's norm is from before any clipping.",
      curves(run));
  html += on_model;
  html += timing_sections(run.recordings);
  std::vector<std::vector<std::string>> rows{{"setting", "value"}};
  for (const auto& [name, value] : run.description.settings) rows.push_back({name, value});
  if (!run.description.command.empty()) rows.push_back({"command", run.description.command});
  html += section("Settings", "All that decides the result, and the command that ended the run.",
                  R"(<div class="words">)" + table(rows) + "</div>");
  return page(run.name, html);
}

}  // namespace lockstep::detail

// What a user is told about a run that has ended, on the terminal and in report.html.
#pragma once

#include <lockstep/trainers/training_run.h>

#include "base/text.h"
#include "base/trace/recorder.h"
#include "trainers/runs/metrics.h"

namespace lockstep::detail {

/// Lines on which model was kept, and on the errors of several targets.
std::vector<std::string> remarks_on(const RunResult& result);

/// Warnings of a model that is no better than a guess, or that has overfitted.
Warnings doubts_about(const RunResult& result, const Trainer& trainer,
                      const std::vector<Metric>& history);

/// By rank.
using Recordings = std::vector<trace::Recording>;

/// A collective. Gives rank 0 every rank's totals, and its events of three warm steps.
Recordings gather_recordings(const Group& world);

/// The sections on where the time went.
std::string timing_sections(const Recordings& recordings);

struct Report {
  std::string name;
  const RunDescription& description;
  const RunResult& result;
  const std::vector<Metric>& history;
  const std::optional<Preprocessing>& preprocessing;
  const nn::Model& model;
  const Dataset* test;
  Recordings recordings;
};

/// One self-contained page.
std::string to_html(const Report& run);

}  // namespace lockstep::detail

// report.html.
#pragma once

#include <lockstep/trainers/training_run.h>

#include "base/trace/recording.h"
#include "trainers/runs/metrics.h"

namespace lockstep::detail {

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

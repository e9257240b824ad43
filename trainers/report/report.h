#pragma once

#include <string>
#include <vector>

#include <lockstep/nn/model.h>
#include <lockstep/trainers/dataset.h>

#include "trainers/data/schema.h"
#include "trainers/program/checkpoint_file.h"
#include "trainers/program/metrics.h"
#include "trainers/report/timing.h"

namespace lockstep::report {

struct Run {
  std::string name;
  std::vector<std::string> summary;
  std::string command_line;
  const program::Settings& settings;
  std::vector<program::Metric> history;
  const detail::Schema& schema;
  const nn::Model& model;
  const Dataset& test;
  Recordings recordings;
};

/// One self-contained page.
std::string to_html(const Run& run);

}  // namespace lockstep::report

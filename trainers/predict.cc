#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <iostream>

#include <fmt/ranges.h>

#include <lockstep/tensor/ops.h>
#include <lockstep/trainers/predict.h>

#include "base/errors.h"
#include "base/text.h"
#include "trainers/evaluation.h"

namespace lockstep {
namespace {

/// A spreadsheet would run text that starts like a formula, so an apostrophe goes before it.
std::string csv_cell(std::string text) {
  const bool starts_formula =
      text.size() > 1 && std::string_view("=+-@\t\r").find(text.front()) != std::string_view::npos;
  if (starts_formula && !detail::read_number(text)) text.insert(0, "'");
  if (text.find_first_of(",;\"\t\r\n") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char c : text) quoted.append(c == '"' ? 2 : 1, c);
  return quoted + '"';
}

using Cells = std::vector<std::string>;

Cells heading_for(const Preprocessing& how, const PredictionOptions& options) {
  Cells names;
  if (how.classifies()) {
    names = {how.target, "probability"};
    for (const std::string& label : options.all_probabilities ? how.labels : Cells())
      names.push_back("probability " + label);
  } else {
    for (std::int64_t i = 0; i < how.outputs; ++i)
      names.push_back(how.outputs == 1 ? how.target : fmt::format("{} {}", how.target, i));
  }
  std::ranges::transform(names, names.begin(), csv_cell);
  return names;
}

Cells cells_for(const Preprocessing& how, std::span<const float> outputs,
                const PredictionOptions& options) {
  Cells cells;
  if (!how.classifies()) {
    for (std::size_t i = 0; i < outputs.size(); ++i)
      cells.push_back(fmt::format("{:.9g}", how.target_scalings[i].undo(outputs[i])));
    return cells;
  }
  const std::array<float, 2> binary{0, outputs[0]};  // One output is the log of the odds.
  if (outputs.size() == 1) outputs = binary;
  const auto best = std::ranges::max_element(outputs);
  double total = 0;
  for (const float score : outputs) total += math::exp(score - *best);
  const auto probability = [&](float score) {
    return fmt::format("{:.6f}", math::exp(score - *best) / total);
  };
  cells = {csv_cell(how.labels[best - outputs.begin()]), probability(*best)};
  if (options.all_probabilities)
    std::ranges::transform(outputs, std::back_inserter(cells), probability);
  return cells;
}

std::string line_of(const Cells& cells) { return fmt::format("{}\n", fmt::join(cells, ",")); }

void check_outputs(const Preprocessing& how, const Shape& shape) {
  if (shape.axes() == 2 && (shape[1] == how.outputs || (shape[1] == 1 && how.labels.size() == 2)))
    return;
  detail::bad_argument(
      "the preprocessing is for {} outputs, but the model gives {} for each sample", how.outputs,
      to_string(shape.without(0)));
}

}  // namespace

Tensor predict(const nn::Model& model, const Dataset& data) {
  Tensor all;
  std::int64_t done = 0;
  detail::for_each_output(model, data, [&](const Tensor& outputs, const Tensor& /*targets*/) {
    if (done == 0) all = Tensor::empty(outputs.shape().with(0, data.size()));
    copy(outputs, all.slice(0, done, done + outputs.shape()[0]));
    done += outputs.shape()[0];
  });
  return all;
}

void write_predictions(const nn::Model& model, const PreparedInputs& inputs, std::ostream& out,
                       const PredictionOptions& options) {
  const Preprocessing& how = inputs.preprocessing;
  Cells heading = heading_for(how, options);
  if (!inputs.files.empty()) heading.insert(heading.begin(), "file");
  // A row of empty cells gets one too, so that the two files stay side by side.
  const std::string blank_line = heading.size() == 1 ? "\"\"\n" : line_of(Cells(heading.size()));
  const bool is_terminal = &out == &std::cout && isatty(STDOUT_FILENO) != 0;
  auto next_blank = inputs.blank_rows.begin();
  std::int64_t done = 0;
  detail::for_each_output(
      model, inputs.samples, [&](const Tensor& outputs, const Tensor& /*targets*/) {
        check_outputs(how, outputs.shape());
        std::string lines = done == 0 ? line_of(heading) : "";
        const std::int64_t width = outputs.shape()[1];
        for (std::int64_t row = 0; row < outputs.shape()[0]; ++row, ++done) {
          for (; next_blank != inputs.blank_rows.end() && *next_blank == done; ++next_blank)
            lines += blank_line;
          if (!inputs.files.empty()) lines += csv_cell(inputs.files.at(done)) + ',';
          lines +=
              line_of(cells_for(how, std::span(outputs.data() + (row * width), width), options));
        }
        if (!(out << (is_terminal ? printable(lines) : lines) << std::flush))
          detail::throw_error(ErrorKind::storage, "cannot write the predictions: {}",
                              detail::last_system_error());
      });
}

}  // namespace lockstep

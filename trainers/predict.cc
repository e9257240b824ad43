#include <algorithm>
#include <array>
#include <cmath>
#include <ostream>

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

std::string heading_for(const Preprocessing& how) {
  if (how.classifies()) return csv_cell(how.target) + ",probability\n";
  if (how.outputs == 1) return csv_cell(how.target) + "\n";
  std::string line;
  for (std::int64_t i = 0; i < how.outputs; ++i)
    line += csv_cell(fmt::format("{} {}", how.target, i)) + ",";
  line.back() = '\n';
  return line;
}

std::string line_for(const Preprocessing& how, std::span<const float> outputs) {
  if (how.classifies()) {
    const std::array<float, 2> binary{0, outputs[0]};  // One output is the log of the odds.
    if (outputs.size() == 1) outputs = binary;
    const auto best = std::ranges::max_element(outputs);
    double total = 0;
    for (const float score : outputs) total += std::exp(score - *best);
    return fmt::format("{},{:.6f}\n", csv_cell(how.labels[best - outputs.begin()]), 1 / total);
  }
  std::string line;
  for (std::size_t i = 0; i < outputs.size(); ++i)
    line += fmt::format("{:.9g},", how.target_scalings[i].undo(outputs[i]));
  line.back() = '\n';
  return line;
}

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

void write_predictions(const nn::Model& model, const PreparedInputs& inputs, std::ostream& out) {
  const Preprocessing& how = inputs.preprocessing;
  // A row of empty cells gets one too, so that the two files stay side by side.
  const std::string blank_line = how.classifies()   ? ",\n"
                                 : how.outputs <= 1 ? "\"\"\n"
                                                    : std::string(how.outputs - 1, ',') + "\n";
  auto next_blank = inputs.blank_rows.begin();
  std::int64_t done = 0;
  detail::for_each_output(
      model, inputs.samples, [&](const Tensor& outputs, const Tensor& /*targets*/) {
        check_outputs(how, outputs.shape());
        std::string lines = done == 0 ? heading_for(how) : "";
        const std::int64_t width = outputs.shape()[1];
        for (std::int64_t row = 0; row < outputs.shape()[0]; ++row, ++done) {
          for (; next_blank != inputs.blank_rows.end() && *next_blank == done; ++next_blank)
            lines += blank_line;
          lines += line_for(how, std::span(outputs.data() + (row * width), width));
        }
        if (!(out << lines << std::flush))
          detail::throw_error(ErrorKind::storage, "cannot write the predictions: {}",
                              detail::last_system_error());
      });
}

}  // namespace lockstep

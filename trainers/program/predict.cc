#include "trainers/program/predict.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "comm/console.h"
#include "comm/errors.h"
#include "comm/text.h"
#include "trainers/data/cells.h"
#include "trainers/program/network.h"
#include "trainers/program/run_folder.h"

namespace lockstep::program {
namespace {

using detail::Schema;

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

std::string heading_for(const Schema& schema) {
  if (schema.classifies()) return csv_cell(schema.target) + ",probability\n";
  if (schema.outputs == 1) return csv_cell(schema.target) + "\n";
  std::string line;
  for (std::int64_t i = 0; i < schema.outputs; ++i)
    line += csv_cell(fmt::format("{} {}", schema.target, i)) + ",";
  line.back() = '\n';
  return line;
}

std::string line_for(const Schema& schema, std::span<const float> outputs) {
  if (schema.classifies()) {
    const std::array<float, 2> binary{0, outputs[0]};  // One output is the log of the odds.
    if (outputs.size() == 1) outputs = binary;
    const auto best = std::ranges::max_element(outputs);
    double total = 0;
    for (const float score : outputs) total += std::exp(score - *best);
    return fmt::format("{},{:.6f}\n", csv_cell(schema.labels[best - outputs.begin()]), 1 / total);
  }
  std::string line;
  for (std::size_t i = 0; i < outputs.size(); ++i)
    line += fmt::format("{:.9g},", schema.target_scalings[i].undo(outputs[i]));
  line.back() = '\n';
  return line;
}

detail::Data read_samples(const Flags& flags, const SavedModel& saved) {
  detail::DataRequest request = flags.data;
  request.schema = saved.schema;
  if (!request.schema && !request.path.empty()) request.schema = read_data(request).schema;
  request.path = flags.predict.value_or("");
  request.test_path.reset();
  detail::Data data = read_inputs(request);
  // PyTorch's binary classifiers have one output for their two labels.
  if (data.schema.labels.size() == 2 && saved.widths.back() == 1) data.schema.outputs = 1;
  if (request.schema) return data;

  data.notes.push_back(fmt::format(
      "{} has no preprocessing, so inputs are taken as they are, but for bytes, which are divided "
      "by 255. Pass its training data as --data to have the trainer's",
      saved.file));
  data.schema.outputs = saved.widths.back();
  if (flags.data.classifies.value_or(data.schema.outputs > 1)) {
    for (int i = 0; i < std::max<std::int64_t>(data.schema.outputs, 2); ++i)
      data.schema.labels.push_back(std::to_string(i));
  } else {
    data.schema.target = "y";
    data.schema.target_scalings.resize(data.schema.outputs);
  }
  return data;
}

void print(std::string_view text) {
  if (!detail::write_fully(STDOUT_FILENO, text)) {
    detail::throw_error(ErrorKind::storage, "cannot write to standard output: {}",
                        detail::last_system_error());
  }
}

}  // namespace

void predict(const Flags& flags, Device device) {
  std::optional<SavedModel> saved = read_initial_model(flags.init.value_or(""), true);
  detail::Data data = read_samples(flags, *saved);
  const Schema& schema = data.schema;
  const nn::Model model = make_model(choose_architecture(flags, schema, saved), 0, device, saved);
  for (const std::string& note : data.notes) detail::print_warning(note);

  const std::int64_t samples = data.test.inputs.shape()[0];
  const float divisor = divisor_of(schema, data.test.inputs.dtype());
  print(heading_for(schema));
  // A row of empty cells gets one too, so that the two files stay side by side.
  const std::string blank_line = schema.classifies() ? ",\n"
                                 : schema.outputs == 1
                                     ? "\"\"\n"
                                     : std::string(schema.outputs - 1, ',') + "\n";
  auto next_blank = data.blanks.begin();
  std::int64_t done = 0;
  for_each_output(
      model, TensorDataset(std::move(data.test.inputs), Tensor::zeros({samples}), divisor),
      [&](const Tensor& outputs, const Tensor& /*targets*/) {
        std::string lines;
        for (std::int64_t row = 0; row < outputs.shape()[0]; ++row, ++done) {
          for (; next_blank != data.blanks.end() && *next_blank == done; ++next_blank)
            lines += blank_line;
          lines +=
              line_for(schema, std::span(outputs.data() + (row * schema.outputs), schema.outputs));
        }
        print(lines);
      });
}

}  // namespace lockstep::program

#include <algorithm>

#include "base/errors.h"
#include "data/columns/categories.h"
#include "data/columns/samples.h"

namespace lockstep::detail {
namespace {

/// Words are labels, and so are a few whole numbers, or many that count up from 0 or 1.
bool looks_like_labels(const Column& column, const RowList& rows) {
  constexpr std::size_t few = 20;
  const auto numbers =
      std::ranges::count_if(rows, [&](std::int64_t row) { return column.is_number(row); });
  const auto values = distinct_values(column, rows, 1000);
  if (2 * numbers <= std::ssize(rows)) {
    return values.has_value() || !is_formatted_number(column.spelling(rows.front()));
  }
  if (!values) return false;
  const auto is_whole = [](const std::string& value) {
    return std::fmod(read_number(value).value_or(0), 1) == 0;
  };
  if (values->size() <= 2) return true;
  if (!std::ranges::all_of(*values, is_whole) || 2 * values->size() > rows.size()) return false;
  const double first = read_number(values->front()).value_or(-1);
  const double span = read_number(values->back()).value_or(-1) - first + 1;
  return values->size() <= few ||
         ((first == 0 || first == 1) && span == static_cast<double>(values->size()) &&
          10 * values->size() <= rows.size());
}

double number_at(const Table& table, const Column& column, std::int64_t row) {
  if (column.is_number(row)) return column.number(row);
  table.refuse_cell(row, column,
                    fmt::format("is {}, but a regression needs a plain number. If these are "
                                "labels, pass DataRequest::classifies = true",
                                quote(column.spelling(row))));
}

void fit_labels(Preprocessing& preprocessing, const Targets& targets, const RowList& rows,
                bool was_told) {
  const std::string& file = targets.table.name;
  if (targets.columns.size() != 1)
    bad_input("{} has {} values for each sample, but a label is one", file, targets.columns.size());
  const Column& column = targets.columns.front();
  const auto is_word = [&](std::int64_t row) { return !column.is_number(row); };
  if (const auto words = std::ranges::count_if(rows, is_word);
      !was_told && words > 0 && 2 * words < std::ssize(rows)) {
    const std::int64_t row = *std::ranges::find_if(rows, is_word);
    targets.table.refuse_cell(row, column,
                              fmt::format("is {}, among numbers. Correct it or, if it is a label, "
                                          "pass DataRequest::classifies = true",
                                          quote(column.spelling(row))));
  }
  const std::size_t most =
      was_told ? most_classes : std::clamp<std::size_t>(rows.size() / 2, 20, most_classes);
  std::optional<std::vector<std::string>> labels = distinct_values(column, rows, most);
  if (!labels) {
    bad_input(
        "the target {} in {} has over {} different values in {} rows, such as {}, which is too "
        "many for labels. Choose another with DataRequest::target, or make them plain numbers for "
        "a regression",
        quote(preprocessing.target), file, most, rows.size(), quote(column.spelling(rows.front())));
  }
  if (labels->size() < 2)
    bad_input("every label in {} is {}, so there is nothing to tell apart{}", file,
              quote(labels->front()),
              column.name.empty()
                  ? ""
                  : fmt::format(". Choose another column than {} with DataRequest::target",
                                quote(column.name)));
  preprocessing.labels = std::move(*labels);
  preprocessing.outputs = std::ssize(preprocessing.labels);
}

}  // namespace

void fit_targets(Preprocessing& preprocessing, const Targets& targets, const RowList& rows,
                 const RowList& training, std::optional<bool> classifies) {
  if (classifies.value_or(targets.columns.size() == 1 &&
                          looks_like_labels(targets.columns.front(), rows))) {
    fit_labels(preprocessing, targets, rows, classifies.has_value());
    return;
  }
  for (const Column& column : targets.columns) {
    Spread spread;
    for (const std::int64_t row : training) spread.add(number_at(targets.table, column, row));
    if (!std::isfinite(preprocessing.target_scalings.emplace_back(spread.scaling()).scale))
      bad_input("the targets in {} are too large to scale", targets.table.name);
  }
  preprocessing.outputs = std::ssize(targets.columns);
}

Tensor encode_targets(const Preprocessing& preprocessing, const Targets& targets,
                      const RowList& rows) {
  const std::int64_t width = preprocessing.classifies() ? 1 : preprocessing.outputs;
  if (std::ssize(targets.columns) != width) {
    bad_input("{} has {} values for each sample, but the model needs {}", targets.table.name,
              targets.columns.size(), width);
  }
  if (!preprocessing.classifies()) {
    Tensor values = Tensor::empty({std::ssize(rows), width});
    float* out = values.data();
    for (const std::int64_t row : rows) {
      for (std::int64_t i = 0; i < width; ++i, ++out) {
        *out = preprocessing.target_scalings[i].apply(
            number_at(targets.table, targets.columns[i], row));
        if (!std::isfinite(*out))
          targets.table.refuse_cell(row, targets.columns[i], "is too large");
      }
    }
    return values;
  }
  const Column& column = targets.columns.front();
  CategoryIndex index(preprocessing.labels, column);
  Tensor classes = Tensor::empty({std::ssize(rows)}, DType::int64);
  auto* out = classes.data<std::int64_t>();
  for (const std::int64_t row : rows) {
    *out = index.find(row);
    if (*out++ >= 0) continue;
    targets.table.refuse_cell(
        row, column,
        fmt::format("has the label {}, but the model's labels are {}{}",
                    quote(column.spelling(row)), list_some(preprocessing.labels),
                    column.is_number(row) && read_number(preprocessing.labels.back())
                        ? ". If the target is an amount and not a class, train with "
                          "DataRequest::classifies = false"
                        : ""));
  }
  return classes;
}

}  // namespace lockstep::detail

// A table with a column for each pixel, row after row, which is how Kaggle gives out MNIST.
#include <algorithm>
#include <cstring>

#include "base/errors.h"
#include "data/arrays/images.h"

namespace lockstep::detail {
namespace {

/// Names that differ only in their numbers, such as "pixel2" and "pixel10", must count up.
void check_order(const std::vector<std::string>& names, const std::string& file) {
  const auto without_digits = [](std::string name) {
    std::erase_if(name, [](char c) { return c >= '0' && c <= '9'; });
    return name;
  };
  for (std::size_t i = 1; i < names.size(); ++i) {
    if (without_digits(names[i - 1]) == without_digits(names[i]) &&
        strverscmp(names[i - 1].c_str(), names[i].c_str()) > 0) {
      bad_input(
          "{} has column {} before {}, which would scramble the image; sort the columns by number",
          file, quote(names[i - 1]), quote(names[i]));
    }
  }
}

}  // namespace

Shape image_of_columns(const Preprocessing& how, const DataRequest& request) {
  std::vector<std::string> names;
  for (const Field& field : how.fields) {
    if (field.role == Field::Role::number) names.push_back(field.name);
    if (field.role == Field::Role::category) {
      bad_input(
          "a CNN needs images, but column {} of {} holds categories, and not pixels; leave it out "
          "with DataRequest::ignored",
          quote(field.name), request.path);
    }
  }
  const std::int64_t side = std::llround(std::sqrt(names.size()));
  const auto [height, width] = request.image_size.value_or(std::pair(side, side));
  if (height * width != std::ssize(names)) {
    bad_input(
        "a CNN needs images, but the {} input columns of {} are not the pixels of a grey image of "
        "{} x {}. Leave other columns out with DataRequest::ignored, or pass "
        "DataRequest::image_size = HEIGHT,WIDTH. Save colour images as .npz",
        names.size(), request.path, height, width);
  }
  check_order(names, request.path);
  return {height, width, 1};
}

void fit_pixel_columns(Preprocessing& how, const Table& table, const RowList& training,
                       const DataRequest& request) {
  how.image = image_of_columns(how, request);
  // A pixel would pass for a label, and MNIST has its label first, where other tables have it last.
  if (!table.has_header && !request.target) {
    bad_input(
        "{} has no header to tell its label from its pixels. Pass DataRequest::target = 1 if the "
        "label is the first column, or DataRequest::target = -1 if it is the last",
        table.name);
  }
  // A convolution treats all pixels alike. Dividing by the largest is what arrays of bytes get too.
  double largest = 0;
  for (std::size_t i = 0; i < how.fields.size(); ++i) {
    if (how.fields[i].role != Field::Role::number) continue;
    for (const std::int64_t row : training) {
      if (table.columns[i].is_number(row))
        largest = std::max(largest, std::abs(table.columns[i].number(row)));
    }
  }
  for (Field& field : how.fields) field.scaling = {0, largest > 0 ? largest : 1};
}

void check_pixel_columns(const std::vector<Field>& fields, std::span<const Column* const> columns,
                         const std::string& file, Warnings& warnings) {
  ValueRange range;
  double scale = 1;
  for (std::size_t i = 0; i < fields.size(); ++i) {
    if (fields[i].role != Field::Role::number) continue;
    scale = fields[i].scaling.scale;
    for (std::int64_t row = 0; row < columns[i]->size(); ++row) {
      if (columns[i]->is_number(row)) range.add(columns[i]->number(row));
    }
  }
  range.check(scale, file, warnings);
}

}  // namespace lockstep::detail

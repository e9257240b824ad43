#include "data/arrays/images.h"

#include <algorithm>
#include <cstring>

#include <fmt/ranges.h>

#include <lockstep/tensor/ops.h>

#include "base/errors.h"

namespace lockstep::detail {
namespace {

/// Of a sample's three axes, two equal neighbours are the sides of a square image. Otherwise the
/// shorter end is the channels.
bool has_channels_first(const Shape& sample) {
  if ((sample[0] == sample[1]) != (sample[1] == sample[2])) return sample[1] == sample[2];
  return sample[0] < sample[2];
}

Shape with_channels_last(const Shape& first) { return {first[1], first[2], first[0]}; }

/// Moves the channels of each `sample` to its other end.
void move_channels(Array& x, const Shape& sample, bool to_last) {
  const ConstView stored = x.values.reshape(sample.with_leading(x.items()));
  const ConstView moved =
      to_last ? stored.transpose(1, 2).transpose(2, 3) : stored.transpose(2, 3).transpose(1, 2);
  Tensor values = Tensor::empty(x.values.shape(), x.values.dtype());
  copy(moved, values.reshape(moved.shape()));
  x.values = std::move(values);
}

/// Axes of length 1 have no effect on the order of the values.
Shape without_ones(const Shape& shape) {
  std::vector<std::int64_t> lengths(shape.begin(), shape.end());
  std::erase(lengths, 1);
  return Shape(lengths);
}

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

Shape sample_shape(const Array& x) {
  if (x.shape.size() == 1) return {1};
  return Shape(std::vector<std::int64_t>(x.shape.begin() + 1, x.shape.end()));
}

Shape image_for(const Preprocessing& how) {
  const Shape& sample = how.sample;
  if (sample.axes() == 2) return {sample[0], sample[1], 1};
  if (sample.axes() == 3) return has_channels_first(sample) ? with_channels_last(sample) : sample;
  return how.image;
}

void arrange_as(Array& x, const Shape& wanted) {
  const Shape given = without_ones(sample_shape(x));
  const Shape known = without_ones(wanted);
  if (given == known) return;
  // A matrix is flattened row by row, but channels may come first or last.
  if (given.elements() == known.elements() && given.axes() + known.axes() == 3) return;
  if (given.axes() == 3 && known.axes() == 3) {
    const bool to_last = !has_channels_first(known);
    if (to_last ? with_channels_last(given) == known : given == with_channels_last(known))
      return move_channels(x, given, to_last);
  }
  bad_input("a sample is {} values in the model's training data, but {} in {}; give it that shape",
            fmt::join(wanted, " x "), fmt::join(sample_shape(x), " x "), x.name);
}

Shape arrange_images(Array& x, const Shape& wanted, const DataRequest& request) {
  const Shape sample = sample_shape(x);
  if (sample.axes() != 2 && sample.axes() != 3) {
    bad_input(
        "a CNN needs images, but {} has shape ({}). Reshape it to (samples, height, width), with "
        "any channels after the samples or last",
        x.name, fmt::join(x.shape, ", "));
  }
  const bool is_known = wanted.axes() > 0;
  const auto fits = [&](const Shape& one) {
    return is_known ? one == wanted : request.image_size == std::pair(one[0], one[1]);
  };
  Shape image = sample.axes() == 2 ? Shape{sample[0], sample[1], 1} : sample;
  if (sample.axes() == 3) {
    const Shape turned = with_channels_last(sample);
    if (is_known || request.image_size ? !fits(sample) && fits(turned)
                                       : has_channels_first(sample)) {
      move_channels(x, sample, true);
      image = turned;
    } else if (!is_known && !request.image_size && !request.resumed && sample[0] == sample[2]) {
      bad_input(
          "the images of {} are {}, so their channels could be first or last. Save them with the "
          "channels last, and say so with DataRequest::image_size = HEIGHT,WIDTH",
          x.name, fmt::join(sample, " x "));
    }
  }
  if (!is_known && request.image_size && !fits(image))
    bad_input("{} has images of {}, and DataRequest::image_size scales only pictures", x.name,
              fmt::join(sample, " x "));
  if (is_known && image != wanted) {
    bad_input("{} has images of {}, but the model takes {} x {} with {} channel{}", x.name,
              fmt::join(sample, " x "), wanted[0], wanted[1], wanted[2], wanted[2] == 1 ? "" : "s");
  }
  return image;
}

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

// The shape of a sample: which axis has its channels, and whether a model takes it.
#pragma once

#include <limits>

#include "data/arrays/array.h"
#include "data/columns/samples.h"

namespace lockstep::detail {

/// A sample that is a single value has the shape [1].
Shape sample_shape(const Array& x);

/// The [height, width, channels] of the images that a model takes. It has no axes if that is not
/// known, or if the model takes no images.
Shape image_for(const Preprocessing& how);

/// Puts the channels of `x` last, and returns its images' [height, width, channels]. They must be
/// the `wanted` ones, unless that has no axes. Then the request or the axes' lengths must tell.
Shape arrange_images(Array& x, const Shape& wanted, const DataRequest& request);

/// Gives `x` the order of values that a perceptron's training samples had, whose shape is `wanted`.
/// Throws unless that order is certain.
void arrange_as(Array& x, const Shape& wanted);

/// What the inputs of a file reach, to compare with those that a model learned from.
class ValueRange {
 public:
  void add(double value) {
    largest_ = std::max(largest_, value);
    are_bytes_ = are_bytes_ && value >= 0 && value <= 255 && value == std::floor(value);
  }

  /// Refuses pixels from 0 to 1 for a model of bytes, and the reverse. Other values that are far
  /// too large may be outliers, and so get only a warning. The model divides by `scale`.
  void check(double scale, const std::string& file, Warnings& warnings) const;

 private:
  double largest_ = std::numeric_limits<double>::lowest();
  bool are_bytes_ = true;
};

/// The image whose pixels are the input columns of a table, row after row, as in Kaggle's MNIST.
Shape image_of_columns(const Preprocessing& how, const DataRequest& request);

/// Sets the image of a table that is to train a CNN, and gives all its pixels one scaling.
void fit_pixel_columns(Preprocessing& how, const Table& table, const RowList& training,
                       const DataRequest& request);

/// Checks the range of a table's pixels for a CNN that exists. There is a column for each field.
void check_pixel_columns(const std::vector<Field>& fields, std::span<const Column* const> columns,
                         const std::string& file, Warnings& warnings);

}  // namespace lockstep::detail

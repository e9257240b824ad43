// The shape of a sample: which axis has its channels, and whether a model takes it.
#pragma once

#include "data/arrays/array.h"
#include "data/columns/samples.h"

namespace lockstep::detail {

Shape sample_shape(const Array& x);

/// The [height, width, channels] of the images that a model takes. It has no axes if that is not
/// known, or if the model takes no images.
Shape image_for(const Preprocessing& how);

/// Puts the channels of `x` last, and returns its images' [height, width, channels]. They must be
/// the `wanted` ones, unless that has no axes.
Shape arrange_images(Array& x, const Shape& wanted, Warnings& warnings);

/// Gives `x` the order of values that a perceptron's training samples had, whose shape is `wanted`.
/// Throws unless that order is certain.
void arrange_as(Array& x, const Shape& wanted);

/// The image whose pixels are the input columns of a table.
Shape image_of_columns(const Preprocessing& how, const DataRequest& request);

/// Sets the image of a table that is to train a CNN, and gives all its pixels one scaling.
void fit_pixel_columns(Preprocessing& how, const Table& table, const RowList& training,
                       const DataRequest& request);

}  // namespace lockstep::detail

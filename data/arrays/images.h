// The shape of a sample: which axis has its channels, and whether a model takes it.
#pragma once

#include "data/arrays/array.h"
#include "data/tables/samples.h"

namespace lockstep::detail {

/// A sample that is a single value has the shape [1].
Shape sample_shape(const Array& x);

/// The [height, width, channels] of the images that a model takes. It has no axes if that is not
/// known, or if the model takes no images.
Shape image_for(const Preprocessing& how);

/// Puts the channels of `x` last, and returns its images' [height, width, channels]. They must be
/// the `wanted` ones, unless that has no axes. Then the request or the axes' lengths must tell.
Shape arrange_images(Array& x, const Shape& wanted, const DataRequest& request);

/// Gives `x` the order of values that a perceptron's training samples had. Throws unless that order
/// is certain.
void arrange_as(Array& x, const Preprocessing& how);

}  // namespace lockstep::detail

#include "data/arrays/images.h"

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

}  // namespace

Shape arrange_images(Array& x, const Shape& wanted, Warnings& warnings) {
  const Shape sample(std::vector<std::int64_t>(x.shape.begin() + 1, x.shape.end()));
  const bool is_known = wanted.axes() > 0;
  Shape image = sample;
  if (sample.axes() == 2) {
    image = {sample[0], sample[1], 1};
  } else if (sample.axes() == 3) {
    const Shape turned{sample[1], sample[2], sample[0]};
    if (is_known ? sample != wanted && turned == wanted : has_channels_first(sample)) {
      const ConstView stored = x.values.reshape(sample.with_leading(x.items()));
      Tensor values = Tensor::empty(x.values.shape(), x.values.dtype());
      copy(stored.transpose(1, 2).transpose(2, 3), values.reshape(turned.with_leading(x.items())));
      x.values = std::move(values);
      image = turned;
    } else if (!is_known && sample[0] == sample[2]) {
      warnings.push_back(fmt::format(
          "the images of {} are {}, so their channels could be first or last; taking them as last",
          x.name, fmt::join(sample, " x ")));
    }
  } else {
    bad_input(
        "a CNN needs images, but {} has shape ({}). Reshape it to (samples, height, width), with "
        "any channels after the samples or last",
        x.name, fmt::join(x.shape, ", "));
  }
  if (is_known && image != wanted) {
    bad_input("{} has images of {}, but the model takes {} x {} with {} channel{}", x.name,
              fmt::join(sample, " x "), wanted[0], wanted[1], wanted[2], wanted[2] == 1 ? "" : "s");
  }
  x.shape.resize(1);
  x.shape.insert(x.shape.end(), image.begin(), image.end());
  return image;
}

}  // namespace lockstep::detail

#include "data/arrays/images.h"

#include <fmt/ranges.h>

#include <lockstep/tensor/ops.h>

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

}  // namespace

Shape sample_shape(const Array& x) {
  if (x.shape.size() == 1) return {1};
  return Shape(std::vector<std::int64_t>(x.shape.begin() + 1, x.shape.end()));
}

Shape image_for(const Preprocessing& how) {
  const Shape& sample = how.sample;
  if (sample.axes() == 2) return {sample[0], sample[1], 1};
  if (sample.axes() != 3) return how.image;
  return !how.from_pictures && has_channels_first(sample) ? with_channels_last(sample) : sample;
}

void arrange_as(Array& x, const Preprocessing& how) {
  const Shape given = without_ones(sample_shape(x));
  const Shape known = without_ones(how.sample);
  if (given == known) return;
  // A matrix is flattened row by row, but channels may come first or last.
  if (given.elements() == known.elements() && given.axes() + known.axes() == 3) return;
  if (given.axes() == 3 && known.axes() == 3) {
    const bool to_last = how.from_pictures || !has_channels_first(known);
    if (to_last ? with_channels_last(given) == known : given == with_channels_last(known))
      return move_channels(x, given, to_last);
  }
  bad_input("a sample is {} values in the model's training data, but {} in {}; give it that shape",
            fmt::join(how.sample, " x "), fmt::join(sample_shape(x), " x "), x.name);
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
  if (sample.axes() == 3 && !x.has_channels_last) {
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

}  // namespace lockstep::detail

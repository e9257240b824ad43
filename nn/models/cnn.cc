#include <lockstep/nn/image_layers.h>
#include <lockstep/nn/models.h>

#include "base/errors.h"

namespace lockstep::nn {

Sequential make_cnn(const CNNConfig& config) {
  if (config.image.axes() != 3) {
    detail::bad_argument("a CNN needs an image of shape [height, width, channels], not {}",
                         to_string(config.image));
  }
  Sequential layers;
  Shape image = config.image;
  for (const std::int64_t channels : config.channels) {
    layers.add(Conv2d(image[2], channels, 3, {.padding = 1}));
    // ReLU and pooling give the same in either order, and this one leaves ReLU a quarter of the
    // work.
    const bool pools_first = config.activation == "relu";
    if (pools_first) layers.add(MaxPool2d(2));
    layers.add(make_activation(config.activation));
    if (!pools_first) layers.add(MaxPool2d(2));
    image = {image[0] / 2, image[1] / 2, channels};
  }
  if (image.elements() == 0) {
    detail::bad_argument("an image of {} x {} pixels cannot be halved {} times", config.image[0],
                         config.image[1], config.channels.size());
  }

  layers.add(Flatten());
  std::int64_t inputs = image.elements();
  for (const std::int64_t width : config.hidden) {
    layers.add(Linear(std::exchange(inputs, width), width));
    layers.add(make_activation(config.activation));
    layers.add(Dropout(config.dropout));
  }
  layers.add(Linear(inputs, config.outputs));
  return layers;
}

}  // namespace lockstep::nn

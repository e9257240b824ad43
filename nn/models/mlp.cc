#include <lockstep/nn/models.h>

#include "base/errors.h"

namespace lockstep::nn {

std::unique_ptr<Layer> make_activation(std::string_view name) {
  if (name == "relu") return std::make_unique<ReLU>();
  if (name == "gelu") return std::make_unique<GELU>();
  if (name == "tanh") return std::make_unique<Tanh>();
  if (name == "sigmoid") return std::make_unique<Sigmoid>();
  detail::bad_argument("there is no activation called '{}'", name);
}

Sequential make_mlp(const MLPConfig& config) {
  const std::vector<std::int64_t>& widths = config.widths;
  Sequential layers;
  for (std::size_t i = 1; i < widths.size(); ++i) {
    layers.add(Linear(widths[i - 1], widths[i]));
    if (i + 1 == widths.size()) break;
    layers.add(make_activation(config.activation));
    if (config.dropout != 0) layers.add(Dropout(config.dropout));
  }
  return layers;
}

}  // namespace lockstep::nn

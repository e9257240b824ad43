#include <lockstep/nn/layer.h>

#include "base/errors.h"

namespace lockstep::nn {

Initializer init::constant(float value) {
  return [value](const View& out, const RandomStream&) { fill(out, value); };
}

Initializer init::uniform(float low, float high) {
  return [low, high](const View& out, const RandomStream& random) {
    random.uniform(out) *= high - low;
    out += low;
  };
}

Initializer init::normal(float mean, float deviation) {
  if (deviation == 0) return constant(mean);
  return [mean, deviation](const View& out, const RandomStream& random) {
    random.normal(out) *= deviation;
    out += mean;
  };
}

ConstView Parameter::value() const {
  if (value_) return *value_;
  detail::bad_argument(
      "the parameter \"{}\" has no value, because its layer is in no Model. A layer that holds "
      "another must register it with add_child",
      name_);
}

double Layer::count_weights() const {
  double count = 0;
  for (const auto& parameter : parameters_)
    count += static_cast<double>(parameter->shape().elements());
  for (const auto& [name, child] : children_) count += child->count_weights();
  return count;
}

const Parameter& Layer::add_parameter(std::string name, const Shape& shape,
                                      Initializer initializer) {
  return *parameters_.emplace_back(
      std::unique_ptr<Parameter>(new Parameter(std::move(name), shape, std::move(initializer))));
}

const Layer& Layer::add_child(std::string name, std::unique_ptr<Layer> child) {
  if (!child) detail::bad_argument("layer \"{}\" is a null pointer", name);
  return *children_.emplace_back(std::move(name), std::move(child)).second;
}

}  // namespace lockstep::nn

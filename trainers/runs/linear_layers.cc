// Finding the order of a file's Linear layers, which a safetensors file does not keep.
#include <algorithm>
#include <cctype>
#include <cstring>

#include <lockstep/tensor/ops.h>
#include <lockstep/trainers/model_file.h>

#include "base/errors.h"
#include "base/text.h"
#include "trainers/checks.h"

namespace lockstep {
namespace {

using namespace detail;

/// Layers, each by what comes before "weight" in its names.
using Chain = std::vector<std::string>;

Chain layers_in(const SavedModel& saved) {
  Chain layers;
  for (const auto& [name, array] : saved.parameters) {
    if (name.ends_with("weight") && array.shape().axes() == 2 && array.elements() > 0) {
      layers.push_back(name.substr(0, name.size() - 6));
    } else if (!name.ends_with("bias") ||
               !saved.parameters.contains(name.substr(0, name.size() - 4) + "weight")) {
      bad_input(
          "{} holds {} of shape {}, but the trainer takes only Linear layers, and a CNN's "
          "convolutions",
          saved.file, quote(name), to_string(array.shape()));
    }
  }
  if (layers.empty()) bad_input("{} holds no layer", saved.file);
  // Which puts "net.2" before "net.10".
  std::ranges::sort(layers, [](const std::string& a, const std::string& b) {
    return strverscmp(a.c_str(), b.c_str()) < 0;
  });
  return layers;
}

std::int64_t width_of(const SavedModel& saved, const std::string& layer, int axis) {
  return saved.parameters.at(layer + "weight").shape()[axis];
}

/// Adds to `orders` each way, up to two, in which the families that are `left` can follow `order`.
void follow_widths(const SavedModel& saved, const Chain& order,
                   const std::map<std::string, Chain>& left, std::vector<Chain>& orders,
                   int& tries_left) {
  if (left.empty()) orders.push_back(order);
  for (const auto& [family, next] : left) {
    if (orders.size() == 2 || tries_left <= 0) return;
    if (!order.empty() && width_of(saved, order.back(), 0) != width_of(saved, next.front(), 1))
      continue;
    Chain longer = order;
    longer.insert(longer.end(), next.begin(), next.end());
    std::map<std::string, Chain> rest = left;
    rest.erase(family);
    follow_widths(saved, longer, rest, orders, --tries_left);
  }
}

/// Numbers order "fc1" and "fc2", but only their widths can tell where "input" and "head" go.
Chain in_order(const SavedModel& saved, const Chain& layers) {
  std::map<std::string, Chain> families;
  for (const std::string& layer : layers) {
    std::string family = layer;
    std::erase_if(family, [](unsigned char c) { return std::isdigit(c); });
    families[family].push_back(layer);
  }
  std::vector<Chain> orders;
  int tries_left = 20'000;  // Widths that repeat can lead down very many dead ends.
  follow_widths(saved, {}, families, orders, tries_left);
  if (orders.size() == 1 && tries_left > 0) return orders.front();
  bad_input(
      "{} has the layers {}, whose names and shapes do not give one order; save them as a "
      "torch.nn.Sequential",
      saved.file, list_some(layers));
}

}  // namespace

LinearLayers linear_layers_of(const SavedModel& saved) {
  LinearLayers found;
  std::vector<ConstView> flat;
  const Tensor zero = Tensor::zeros({1});
  for (const std::string& layer : in_order(saved, layers_in(saved))) {
    const Tensor& weight = saved.parameters.at(layer + "weight");
    if (found.widths.empty()) found.widths.push_back(weight.shape()[1]);
    if (weight.shape()[1] != found.widths.back()) {
      bad_input(
          "{} has layers that do not fit: {} takes {} inputs, but the one before it in "
          "numeric order gives {}",
          saved.file, quote(layer + "weight"), weight.shape()[1], found.widths.back());
    }
    const Shape outputs{found.widths.emplace_back(weight.shape()[0])};
    const auto bias = saved.parameters.find(layer + "bias");
    flat.push_back(weight.reshape({weight.elements()}));
    flat.push_back(bias != saved.parameters.end() ? bias->second.view()
                                                  : zero.view().broadcast_to(outputs));
    if (flat.back().shape() != outputs)
      bad_input("{} has a {} that does not fit its weight", saved.file, quote(layer + "bias"));
  }
  found.weights = concatenate(flat);
  if (!is_finite(found.weights)) bad_input("{} holds weights that are not finite", saved.file);
  return found;
}

}  // namespace lockstep

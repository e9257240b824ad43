// docs/files.md describes the format. Every later release must open every version of it.
#include <algorithm>
#include <cmath>
#include <map>

#include <fmt/ranges.h>

#include "comm/text.h"
#include "trainers/data/categories.h"
#include "trainers/data/encoding.h"
#include "trainers/files/weights_file.h"
#include "trainers/program/network.h"

namespace lockstep::program {
namespace {

using detail::quote;
using detail::Safetensors;

constexpr const char* version = "1";

/// Sorts "net.10" after "net.2".
std::string numeric_key(std::string_view name) {
  std::string key;
  while (!name.empty()) {
    const std::size_t digits = std::min(name.find_first_not_of("0123456789"), name.size());
    key +=
        digits == 0 ? std::string(1, name.front()) : fmt::format("{:0>20}", name.substr(0, digits));
    name.remove_prefix(std::max<std::size_t>(digits, 1));
  }
  return key;
}

/// Numbers order "fc1" and "fc2", but only their shapes can tell where "input" and "head" go.
std::vector<std::string> in_order(const Safetensors& file, std::vector<std::string> layers) {
  std::ranges::sort(layers, {}, numeric_key);
  std::map<std::string, std::vector<std::string>> families;
  for (const std::string& layer : layers) {
    std::string family = layer;
    std::erase_if(family, [](char c) { return c >= '0' && c <= '9'; });
    families[family].push_back(layer);
  }
  if (families.size() == 1) return layers;

  std::vector<std::vector<std::string>> runs;
  runs.reserve(families.size());
  for (const auto& [family, run] : families) runs.push_back(run);
  std::ranges::sort(runs);
  const auto does_not_feed = [&](const std::string& a, const std::string& b) {
    return file.entries().at(a + "weight").shape[0] != file.entries().at(b + "weight").shape[1];
  };
  std::vector<std::vector<std::string>> fitting;
  for (bool more = runs.size() <= 8; more; more = std::ranges::next_permutation(runs).found) {
    std::vector<std::string> order;
    for (const std::vector<std::string>& run : runs)
      order.insert(order.end(), run.begin(), run.end());
    if (std::ranges::adjacent_find(order, does_not_feed) == order.end()) fitting.push_back(order);
  }
  if (fitting.size() == 1) return fitting.front();
  file.refuse(
      fmt::format("has the layers {}, whose names and shapes do not give one order; save them as a "
                  "torch.nn.Sequential",
                  detail::list_some(layers)));
}

/// What comes before "weight" in each Linear's names, in order.
std::vector<std::string> layers_in(const Safetensors& file) {
  std::vector<std::string> layers;
  for (const auto& [name, entry] : file.entries()) {
    const bool is_weight =
        name.ends_with("weight") && entry.shape.axes() == 2 && entry.shape.elements() > 0;
    const bool is_bias = name.ends_with("bias") &&
                         file.entries().contains(name.substr(0, name.size() - 4) + "weight");
    if (!is_weight && !is_bias) {
      file.refuse(
          fmt::format("holds {} of shape {}, but the trainer's models have only Linear layers",
                      quote(name), to_string(entry.shape)));
    }
    if (is_weight) layers.push_back(name.substr(0, name.size() - 6));
  }
  if (layers.empty()) file.refuse("holds no layer");
  return in_order(file, layers);
}

void read_layers(const Safetensors& file, SavedModel& saved) {
  std::vector<Tensor> arrays;
  for (const std::string& layer : layers_in(file)) {
    const Shape shape = arrays.emplace_back(file.copy_as_float(layer + "weight")).shape();
    if (saved.widths.empty()) saved.widths.push_back(shape[1]);
    if (shape[1] != saved.widths.back()) {
      file.refuse(
          fmt::format("has layers that do not fit: {} takes {} inputs, but the one before it in "
                      "numeric order gives {}",
                      quote(layer + "weight"), shape[1], saved.widths.back()));
    }
    saved.widths.push_back(shape[0]);
    const bool has_bias = file.entries().contains(layer + "bias");
    arrays.push_back(has_bias ? file.copy_as_float(layer + "bias") : Tensor::zeros({shape[0]}));
    if (arrays.back().shape() != Shape{shape[0]})
      file.refuse(fmt::format("has a {} that does not fit its weight", quote(layer + "bias")));
  }
  std::vector<ConstView> flat;
  flat.reserve(arrays.size());
  for (const Tensor& array : arrays) flat.push_back(array.reshape({array.elements()}));
  saved.weights = concatenate(flat);
  if (!std::isfinite(min(saved.weights)) || !std::isfinite(max(saved.weights)))
    file.refuse("holds weights that are not finite");
}

void read_description(const Safetensors& file, SavedModel& saved) {
  const float dropout = detail::parse_number<float>(file.metadata("dropout")).value_or(-1);
  if (std::ranges::count(activations, file.metadata("activation")) == 0 ||
      !(dropout >= 0 && dropout < 1)) {
    file.refuse("is damaged: it has no valid activation or dropout");
  }
  saved.architecture = {saved.widths, file.metadata("activation"), dropout};
  if (file.metadata().contains("steps"))
    saved.steps = detail::parse_number<std::int64_t>(file.metadata("steps"));
  try {
    saved.schema = detail::schema_from_json(file.metadata("preprocessing"));
  } catch (const std::invalid_argument& error) {
    file.refuse(fmt::format("is damaged: in its preprocessing, {}", error.what()));
  }
  if (saved.schema->inputs != saved.widths.front() ||
      saved.schema->outputs != saved.widths.back()) {
    file.refuse("is damaged: its preprocessing does not fit its layers");
  }
}

}  // namespace

SavedModel read_model(const std::filesystem::path& path) {
  const std::string bytes = detail::read_safetensors_bytes(path);
  const Safetensors file(path, bytes);
  if (file.metadata().contains("lockstep_checkpoint")) {
    file.refuse(
        "is a checkpoint, not a model. Go on with its run by --resume; with --steps 1 too, that "
        "only writes its model.safetensors");
  }
  const bool is_ours = file.metadata().contains("lockstep_model");
  if (is_ours && file.metadata("lockstep_model") != version) {
    file.refuse(fmt::format("is in version {} of the model format, and needs a newer Lockstep",
                            quote(file.metadata("lockstep_model"))));
  }
  SavedModel saved{path};
  read_layers(file, saved);
  if (is_ours) read_description(file, saved);
  return saved;
}

void save_model(const std::filesystem::path& path, const nn::Model& model,
                const Architecture& architecture, const detail::Schema& schema,
                std::int64_t steps) {
  detail::save_weights_with({{"lockstep_model", version},
                             {"widths", fmt::format("{}", fmt::join(architecture.widths, ","))},
                             {"activation", architecture.activation},
                             {"dropout", fmt::format("{}", architecture.dropout)},
                             {"preprocessing", to_json(schema)},
                             {"steps", std::to_string(steps)}},
                            model, path);
}

}  // namespace lockstep::program

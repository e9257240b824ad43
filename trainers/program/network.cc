#include "trainers/program/network.h"

#include <fmt/ranges.h>

#include <lockstep/nn/layers.h>

#include "comm/errors.h"
#include "trainers/evaluation.h"

namespace lockstep::program {

using detail::bad_input;

Architecture choose_architecture(const Flags& flags, const detail::Schema& schema,
                                 const std::optional<SavedModel>& saved) {
  const Architecture defaults =
      saved && saved->architecture ? *saved->architecture : Architecture{.activation = "relu"};
  Architecture chosen{flags.hidden.value_or(std::vector<std::int64_t>{256, 128}),
                      flags.activation.value_or(defaults.activation),
                      flags.dropout.value_or(defaults.dropout)};
  chosen.widths.insert(chosen.widths.begin(), schema.inputs);
  chosen.widths.push_back(schema.outputs);
  if (!saved) return chosen;

  const std::vector<std::int64_t>& widths = saved->widths;
  if (widths.front() != schema.inputs || widths.back() != schema.outputs) {
    bad_input("{} has {} inputs and {} outputs, but the data needs {} and {}", saved->file,
              widths.front(), widths.back(), schema.inputs, schema.outputs);
  }
  if (flags.hidden && chosen.widths != widths)
    bad_input("{} has the widths {}, which --hidden contradicts; leave it out", saved->file,
              fmt::join(widths, "-"));
  if (saved->architecture && chosen.activation != defaults.activation) {
    bad_input("{} was trained with {}, which --activation contradicts; leave it out", saved->file,
              defaults.activation);
  }
  chosen.widths = widths;
  return chosen;
}

nn::Model make_model(const Architecture& architecture, std::uint64_t seed, Device device,
                     const std::optional<SavedModel>& saved) {
  const auto& [widths, activation, dropout] = architecture;
  nn::Sequential layers;
  for (std::size_t i = 1; i < widths.size(); ++i) {
    layers.add(nn::Linear(widths[i - 1], widths[i]));
    if (i + 1 == widths.size()) break;
    if (activation == "relu") layers.add(nn::ReLU());
    if (activation == "gelu") layers.add(nn::GELU());
    if (activation == "tanh") layers.add(nn::Tanh());
    if (activation == "sigmoid") layers.add(nn::Sigmoid());
    if (dropout > 0) layers.add(nn::Dropout(dropout));
  }
  nn::Model model(std::move(layers), seed, device);
  if (saved) copy(saved->weights, model.weights());
  return model;
}

void for_each_output(const nn::Model& model, const Dataset& data,
                     const std::function<void(const Tensor&, const Tensor&)>& use) {
  detail::score_blocks(model, data, {0, detail::blocks_of(data)}, {},
                       [&](const detail::ScoredBlock& block) {
                         use(to(block.outputs, Device::cpu), to(block.targets, Device::cpu));
                       });
}

}  // namespace lockstep::program

#include "programs/trainer/network.h"

#include <algorithm>

#include <lockstep/nn/layers.h>
#include <lockstep/tensor/ops.h>

#include "programs/common/input.h"

namespace lockstep::program {

std::map<std::string, std::string> Architecture::metadata() const {
  return {{"widths", fmt::format("{}", fmt::join(widths, ","))},
          {"activation", activation},
          {"dropout", fmt::format("{}", dropout)}};
}

std::optional<InitialModel> read_initial_model(const Flags& flags, bool warns) {
  if (!flags.init) return std::nullopt;
  SavedModel saved = read_model(*flags.init);
  if (warns) std::ranges::for_each(saved.warnings, print_warning);
  const bool is_from_lockstep = saved.metadata.contains("lockstep_model");
  if (is_from_lockstep && !saved.metadata.contains("activation"))
    bad_input("{} is another program's model, and only that program knows its layers", saved.file);
  auto [widths, weights] = linear_layers_of(saved);
  if (!is_from_lockstep) return InitialModel{saved.file, {widths}, std::move(weights)};

  const Architecture architecture{widths, saved.metadata["activation"],
                                  number_in<float>(saved.metadata["dropout"]).value_or(-1)};
  if (std::ranges::count(activations, architecture.activation) == 0 ||
      !(architecture.dropout >= 0 && architecture.dropout < 1)) {
    bad_input("{} is damaged: it has no valid activation or dropout", saved.file);
  }
  if (!saved.preprocessing || saved.preprocessing->inputs != widths.front() ||
      saved.preprocessing->outputs != widths.back()) {
    bad_input("{} is damaged: its preprocessing does not fit its layers", saved.file);
  }
  return InitialModel{saved.file, architecture, std::move(weights), saved.preprocessing};
}

Architecture choose_architecture(const Flags& flags, std::int64_t inputs, std::int64_t outputs,
                                 const std::optional<InitialModel>& initial) {
  const Architecture given = initial ? initial->architecture : Architecture();
  Architecture chosen{flags.hidden.value_or(std::vector<std::int64_t>{256, 128}),
                      flags.activation.value_or(given.activation),
                      flags.dropout.value_or(given.dropout)};
  chosen.widths.insert(chosen.widths.begin(), inputs);
  chosen.widths.push_back(outputs);
  if (!initial) return chosen;

  if (given.widths.front() != inputs || given.widths.back() != outputs) {
    bad_input("{} has {} inputs and {} outputs, but the data needs {} and {}", initial->file,
              given.widths.front(), given.widths.back(), inputs, outputs);
  }
  if (flags.hidden && chosen.widths != given.widths)
    bad_input("{} has the widths {}, which --hidden contradicts; leave it out", initial->file,
              fmt::join(given.widths, "-"));
  if (initial->preprocessing && chosen.activation != given.activation) {
    bad_input("{} was trained with {}, which --activation contradicts; leave it out", initial->file,
              given.activation);
  }
  chosen.widths = given.widths;
  return chosen;
}

const nn::Loss& loss_for(const Preprocessing& preprocessing) {
  static const nn::CrossEntropy cross_entropy;
  static const nn::MeanSquaredError squared_error;
  if (preprocessing.classifies()) return cross_entropy;
  return squared_error;
}

nn::Model make_model(const Architecture& architecture, std::uint64_t seed, Device device,
                     const std::optional<InitialModel>& initial) {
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
  if (initial) copy(initial->weights, model.weights());
  return model;
}

}  // namespace lockstep::program

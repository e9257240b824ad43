#include "programs/trainer/network.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include <lockstep/tensor/ops.h>

#include "programs/common/input.h"

namespace lockstep::program {
namespace {

/// Takes the convolutions out of `saved`, in the numeric order of their names, and notes their
/// channels. Returns their weights, flat.
Tensor take_convolutions(SavedModel& saved, Architecture& architecture) {
  std::vector<std::string> names;
  for (const auto& [name, array] : saved.parameters) {
    if (name.ends_with("weight") && array.shape().axes() == 4) names.push_back(name);
  }
  std::ranges::sort(names, [](const std::string& a, const std::string& b) {
    return strverscmp(a.c_str(), b.c_str()) < 0;
  });
  Tensor flat;
  for (const std::string& name : names) {
    const Tensor weight = std::move(saved.parameters.extract(name).mapped());
    const Shape& shape = weight.shape();
    const auto bias = saved.parameters.extract(name.substr(0, name.size() - 6) + "bias");
    if (!architecture.is_cnn()) architecture.image = {0, 0, shape[1]};
    const std::int64_t inputs = architecture.is_cnn() ? architecture.channels.back() : shape[1];
    if (shape != Shape{shape[0], inputs, 3, 3} || weight.elements() == 0 || bias.empty() ||
        bias.mapped().shape() != Shape{shape[0]}) {
      bad_input(
          "{} has a convolution of shape {}, but the trainer's are 3 x 3, have a bias, and follow "
          "each other",
          saved.file, to_string(shape));
    }
    architecture.channels.push_back(shape[0]);
    flat = concatenate({flat, weight.reshape({weight.elements()}), bias.mapped()});
  }
  if (!std::isfinite(sum(flat * 0))) bad_input("{} holds weights that are not finite", saved.file);
  return flat;
}

/// How many values the first Linear layer gets. Each convolution halves the image.
std::int64_t linear_inputs(const Preprocessing& data, const std::vector<std::int64_t>& channels) {
  if (channels.empty()) return data.inputs;
  if (data.image.axes() != 3) return 0;
  const std::size_t halvings = std::min<std::size_t>(channels.size(), 62);
  return (data.image[0] >> halvings) * (data.image[1] >> halvings) * channels.back();
}

void check_against(const InitialModel& initial, const Flags& flags, const Architecture& chosen) {
  const Architecture& given = initial.architecture;
  const auto contradiction = [&](std::string_view fact, std::string_view flag) {
    bad_input("{} {}, which {} contradicts; leave it out", initial.file, fact, flag);
  };
  if (chosen.channels != given.channels)
    contradiction(fmt::format("has the channels {}", fmt::join(given.channels, ",")), "--channels");
  if (given.is_cnn() &&
      (given.image[2] != chosen.image[2] || given.widths.front() != chosen.widths.front())) {
    bad_input(
        "{} does not fit the data's images of {}. It is for others, or its convolutions lack the "
        "padding=1 and the MaxPool2d(2) that the trainer's have",
        initial.file, fmt::join(chosen.image, " x "));
  }
  if (given.widths.front() != chosen.widths.front() ||
      given.widths.back() != chosen.widths.back()) {
    bad_input("{} has {} inputs and {} outputs, but the data needs {} and {}", initial.file,
              given.widths.front(), given.widths.back(), chosen.widths.front(),
              chosen.widths.back());
  }
  if (flags.shape.hidden && chosen.widths != given.widths)
    contradiction(fmt::format("has the widths {}", fmt::join(given.widths, "-")), "--hidden");
  if (initial.preprocessing && chosen.activation != given.activation)
    contradiction("was trained with " + given.activation, "--activation");
}

}  // namespace

nn::Sequential Architecture::layers() const {
  if (is_cnn())
    return nn::make_cnn({image, widths.back(), channels, hidden(), activation, dropout});
  return nn::make_mlp({widths, activation, dropout});
}

std::string Architecture::describe() const {
  if (!is_cnn())
    return fmt::format("{} {}", fmt::join(widths, "-"), widths.size() == 2 ? "linear" : activation);
  return fmt::format("cnn of {} channels, then {} {}", fmt::join(channels, "-"),
                     fmt::join(widths, "-"), activation);
}

std::map<std::string, std::string> Architecture::metadata() const {
  std::map<std::string, std::string> all{{"widths", fmt::format("{}", fmt::join(widths, ","))},
                                         {"activation", activation},
                                         {"dropout", fmt::format("{}", dropout)}};
  if (is_cnn()) all["channels"] = fmt::format("{}", fmt::join(channels, ","));
  return all;
}

std::optional<InitialModel> read_initial_model(const Flags& flags, bool warns) {
  if (!flags.init) return std::nullopt;
  SavedModel saved = read_model(*flags.init);
  if (warns) std::ranges::for_each(saved.warnings, print_warning);
  const bool is_from_lockstep = saved.metadata.contains("lockstep_model");
  if (is_from_lockstep && !saved.metadata.contains("activation"))
    bad_input("{} is another program's model, and only that program knows its layers", saved.file);
  Architecture architecture;
  const Tensor convolutions = take_convolutions(saved, architecture);
  auto [widths, weights] = linear_layers_of(saved);
  architecture.widths = widths;
  if (architecture.is_cnn()) weights = concatenate({convolutions, weights});
  if (!is_from_lockstep) return InitialModel{saved.file, architecture, std::move(weights)};

  architecture.activation = saved.metadata["activation"];
  architecture.dropout = number_in<float>(saved.metadata["dropout"]).value_or(-1);
  if (std::ranges::count(nn::activations, architecture.activation) == 0 ||
      !(architecture.dropout >= 0 && architecture.dropout < 1)) {
    bad_input("{} is damaged: it has no valid activation or dropout", saved.file);
  }
  if (!saved.preprocessing ||
      linear_inputs(*saved.preprocessing, architecture.channels) != widths.front() ||
      saved.preprocessing->outputs != widths.back()) {
    bad_input("{} is damaged: its preprocessing does not fit its layers", saved.file);
  }
  return InitialModel{saved.file, architecture, std::move(weights), saved.preprocessing};
}

Architecture choose_architecture(const Flags& flags, const Preprocessing& data,
                                 const std::optional<InitialModel>& initial) {
  const nn::CNNConfig cnn;
  const Architecture usual =
      flags.model == "cnn"
          ? Architecture{{0, cnn.hidden[0], 0}, cnn.activation, cnn.dropout, cnn.channels}
          : Architecture{{0, 256, 128, 0}};
  const Architecture& given = initial ? initial->architecture : usual;
  const ShapeFlags& shape = flags.shape;
  Architecture chosen{
      shape.hidden.value_or(given.hidden()), shape.activation.value_or(given.activation),
      shape.dropout.value_or(given.dropout), shape.channels.value_or(given.channels), data.image};
  chosen.widths.insert(chosen.widths.begin(), linear_inputs(data, chosen.channels));
  chosen.widths.push_back(data.outputs);
  if (initial) check_against(*initial, flags, chosen);
  if (chosen.is_cnn() && chosen.widths.front() == 0) {
    bad_input(
        "images of {} x {} cannot be halved once for each of {} convolutions; give fewer "
        "--channels",
        data.image[0], data.image[1], chosen.channels.size());
  }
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
  nn::Model model(architecture.layers(), seed, device);
  if (initial) copy(initial->weights, model.weights());
  return model;
}

}  // namespace lockstep::program

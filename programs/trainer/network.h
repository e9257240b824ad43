// The trainer's perceptron and CNN: their shape, from the flags or from --init.
#pragma once

#include <lockstep/nn/models.h>
#include <lockstep/trainers/model_file.h>

#include "programs/trainer/flags.h"

namespace lockstep::program {

struct Architecture {
  std::vector<std::int64_t> widths;  ///< Of the Linear layers, from their inputs to the outputs.
  std::string activation = "relu";
  float dropout = 0;
  std::vector<std::int64_t> channels;  ///< Of the convolutions before those, if it is a CNN.
  Shape image;                         ///< Of a CNN. A file of PyTorch's gives only its channels.

  bool is_cnn() const { return !channels.empty(); }
  std::vector<std::int64_t> hidden() const { return {widths.begin() + 1, widths.end() - 1}; }
  nn::Sequential layers() const;
  std::string describe() const;

  /// What a model file keeps of it.
  std::map<std::string, std::string> metadata() const;
};

/// What `--init` names: one of the trainer's models, or the same layers as PyTorch saved them.
struct InitialModel {
  std::string file;
  Architecture architecture;
  Tensor weights;
  std::optional<Preprocessing> preprocessing;  ///< Only the trainer's own have one.
};

/// Nothing without `--init`. If it `warns`, it prints what is odd about the file.
std::optional<InitialModel> read_initial_model(const Flags& flags, bool warns);

/// Throws if the flags, the data and the initial model conflict.
Architecture choose_architecture(const Flags& flags, const Preprocessing& data,
                                 const std::optional<InitialModel>& initial);

/// Cross-entropy for classes, or else the mean squared error.
const nn::Loss& loss_for(const Preprocessing& preprocessing);

nn::Model make_model(const Architecture& architecture, std::uint64_t seed, Device device,
                     const std::optional<InitialModel>& initial);

}  // namespace lockstep::program

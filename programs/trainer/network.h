// The trainer's multi-layer perceptron: its shape, from the flags or from --init.
#pragma once

#include <lockstep/trainers/model_file.h>

#include "programs/trainer/flags.h"

namespace lockstep::program {

struct Architecture {
  std::vector<std::int64_t> widths;  ///< From the inputs to the outputs.
  std::string activation = "relu";
  float dropout = 0;

  /// What a model file keeps of it.
  std::map<std::string, std::string> metadata() const;
};

/// What `--init` names: one of the trainer's models, or Linear layers that PyTorch saved.
struct InitialModel {
  std::string file;
  Architecture architecture;
  Tensor weights;
  std::optional<Preprocessing> preprocessing;  ///< Only the trainer's own have one.
};

/// Nothing without `--init`. If it `warns`, it prints what is odd about the file.
std::optional<InitialModel> read_initial_model(const Flags& flags, bool warns);

/// Throws if the flags, the data's inputs and outputs, and the initial model conflict.
Architecture choose_architecture(const Flags& flags, std::int64_t inputs, std::int64_t outputs,
                                 const std::optional<InitialModel>& initial);

/// Cross-entropy for classes, or else the mean squared error.
const nn::Loss& loss_for(const Preprocessing& preprocessing);

nn::Model make_model(const Architecture& architecture, std::uint64_t seed, Device device,
                     const std::optional<InitialModel>& initial);

}  // namespace lockstep::program

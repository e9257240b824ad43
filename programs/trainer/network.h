// The trainer's perceptron and CNN, which is a perceptron with convolutions before it.
#pragma once

#include "programs/trainer/family.h"

namespace lockstep::program {

struct Network {
  /// Of the Linear layers, from their inputs to the outputs. A new model's first and last are 0.
  std::vector<std::int64_t> widths;
  std::string activation = "relu";
  float dropout = 0;
  std::vector<std::int64_t> channels;  ///< Of the convolutions, if it is a CNN.
  std::int64_t image_channels = 0;     ///< What the first convolution of --init takes.

  /// The weights of --init, end to end. Only the trainer's own files have a preprocessing.
  SavedModel initial;

  bool is_cnn() const { return !channels.empty(); }
  std::vector<std::int64_t> hidden() const { return {widths.begin() + 1, widths.end() - 1}; }
};

/// What the flags and --init describe. Throws if they contradict each other.
Network open_network(const Flags& flags);

/// The network for data that is prepared like this. Throws if --init is for other data.
Design design_network(Network network, const Preprocessing& data);

}  // namespace lockstep::program

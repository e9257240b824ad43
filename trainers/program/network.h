// The trainer's multi-layer perceptron, and the file that keeps one.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/nn/model.h>
#include <lockstep/trainers/dataset.h>

#include "trainers/data/schema.h"
#include "trainers/program/flags.h"

namespace lockstep::program {

struct Architecture {
  std::vector<std::int64_t> widths;  ///< From the inputs to the outputs.
  std::string activation;
  float dropout = 0;
};

/// What `--init` names: one of Lockstep's models, or Linear layers that PyTorch saved.
struct SavedModel {
  std::string file;
  std::vector<std::int64_t> widths;
  Tensor weights;  ///< Flat, in a Model's order.

  /// Only Lockstep's have these.
  std::optional<Architecture> architecture;
  std::optional<detail::Schema> schema;
  std::optional<std::int64_t> steps;
};

/// Throws an Error of kind `input` that names the file and what is wrong.
SavedModel read_model(const std::filesystem::path& path);
void save_model(const std::filesystem::path& path, const nn::Model& model,
                const Architecture& architecture, const detail::Schema& schema, std::int64_t steps);

/// From the flags and the saved model. Throws if they conflict with each other or with the data.
Architecture choose_architecture(const Flags& flags, const detail::Schema& schema,
                                 const std::optional<SavedModel>& saved);

nn::Model make_model(const Architecture& architecture, std::uint64_t seed, Device device,
                     const std::optional<SavedModel>& saved);

/// Calls `use` with the model's outputs and the targets, on the host, for one block after another.
void for_each_output(const nn::Model& model, const Dataset& data,
                     const std::function<void(const Tensor& outputs, const Tensor& targets)>& use);

}  // namespace lockstep::program

#include "trainers/files/weights_file.h"

#include <algorithm>

#include <fmt/format.h>

#include <lockstep/tensor/ops.h>

#include "comm/errors.h"
#include "trainers/data/encoding.h"
#include "trainers/loss_monitor.h"

namespace lockstep {
namespace {

/// Equal shares have equal names and shapes, so one rank's would load into any other's.
void check_is_whole(const nn::Model& model) {
  if (model.communicates()) {
    detail::bad_argument(
        "a weights file holds a whole model, but a layer of this one communicates, so each rank "
        "may "
        "have only a share");
  }
}

}  // namespace

void detail::save_weights_with(Metadata metadata, const nn::Model& model,
                               const std::filesystem::path& path) {
  check_is_whole(model);
  const Tensor weights = to(model.weights(), Device::cpu);
  if (!is_finite(weights))
    report_divergence(fmt::format("a weight is not finite, so {} was not written", path.string()));
  NamedArrays arrays;
  for (const nn::Parameter* parameter : model.parameters())
    arrays.emplace_back(parameter->name(), parameter->within(weights.view()));
  metadata["format"] = "pt";
  save_safetensors(path, arrays, metadata);
}

void save_weights(const nn::Model& model, const std::filesystem::path& path) {
  detail::save_weights_with({}, model, path);
}

void load_weights(nn::Model& model, const std::filesystem::path& path) {
  using detail::quote;
  check_is_whole(model);
  const std::string bytes = detail::read_safetensors_bytes(path);
  const detail::Safetensors file(path, bytes);
  for (const auto& [name, entry] : file.entries()) {
    if (std::ranges::count(model.parameters(), name, &nn::Parameter::name) == 0)
      file.refuse(fmt::format("holds {}, which the model does not have", quote(name)));
  }
  Tensor weights = Tensor::empty(model.weights().shape());
  for (const nn::Parameter* parameter : model.parameters()) {
    const std::string& name = parameter->name();
    if (!file.entries().contains(name)) file.refuse("lacks the model's " + quote(name));
    const Tensor stored = file.copy_as_float(name);
    if (stored.shape() != parameter->shape()) {
      file.refuse(fmt::format("holds {} of shape {}, but the model's is {}", quote(name),
                              to_string(stored.shape()), to_string(parameter->shape())));
    }
    copy(stored, parameter->within(weights.view()));
  }
  copy(weights, model.weights());
}

}  // namespace lockstep

#include "trainers/runs/checkpoint_file.h"

#include <fmt/format.h>

#include <lockstep/data/detail/safetensors.h>
#include <lockstep/tensor/ops.h>

namespace lockstep::detail {
namespace {

constexpr const char* version = "1";
constexpr std::string_view optimizer_prefix = "optimizer.";
constexpr std::string_view setting_prefix = "setting.";

std::string checksum_of(const NamedArrays& arrays, Metadata metadata) {
  metadata.erase("checksum");
  std::map<std::string, std::string> hashes;
  for (const auto& [name, array] : arrays) {
    hashes[name] = fmt::format("{}{} {}", to_string(array.dtype()), to_string(array.shape()),
                               fingerprint(array));
  }
  std::string text;
  for (const auto* entries : {&metadata, &hashes}) {
    for (const auto& [name, value] : *entries) text += fmt::format("{}={}\n", name, value);
  }
  return fingerprint(text);
}

template <class Number>
Number number_in(const Safetensors& file, const std::string& key) {
  if (const auto number = parse_number<Number>(file.metadata(key))) return *number;
  file.refuse(fmt::format("is damaged: its '{}' is no number", key));
}

}  // namespace

void save_checkpoint(const std::filesystem::path& path, const TrainerState& state,
                     const Recipe& recipe) {
  NamedArrays arrays{{"weights", state.weights}};
  for (const auto& [name, array] : state.optimizer)
    arrays.emplace_back(std::string(optimizer_prefix) + name, array);
  Metadata metadata{{"lockstep_checkpoint", version},
                    {"steps", std::to_string(state.steps)},
                    {"epoch_loss_sum", fmt::format("{}", state.epoch_loss_sum)},
                    {"batch_loss", fmt::format("{}", state.batch_loss)},
                    {"seconds", fmt::format("{}", state.seconds)},
                    {"preprocessing", recipe.preprocessing},
                    {"parameters", recipe.parameters}};
  for (const auto& [name, value] : recipe.settings)
    metadata[std::string(setting_prefix) + name] = value;
  metadata["checksum"] = checksum_of(arrays, metadata);
  save_safetensors(path, arrays, metadata);
}

void check_intact(const std::string& name, std::string_view bytes) {
  const Safetensors file(name, bytes);
  NamedArrays arrays;
  for (const auto& [array, entry] : file.entries()) arrays.emplace_back(array, file.buffer(array));
  if (file.metadata("checksum") != checksum_of(arrays, file.metadata()))
    file.refuse("is damaged: it does not match its checksum");
}

Checkpoint parse_checkpoint(const std::string& name, std::string_view bytes) {
  const Safetensors file(name, bytes);
  if (file.metadata("lockstep_checkpoint") != version) {
    file.refuse(fmt::format("is in version {} of the checkpoint format, and needs a newer Lockstep",
                            quote(file.metadata("lockstep_checkpoint"))));
  }
  Checkpoint checkpoint{{.steps = number_in<std::int64_t>(file, "steps"),
                         .epoch_loss_sum = number_in<double>(file, "epoch_loss_sum"),
                         .batch_loss = number_in<double>(file, "batch_loss"),
                         .seconds = number_in<double>(file, "seconds"),
                         .weights = file.copy_as_float("weights")}};
  for (const auto& [array, entry] : file.entries()) {
    if (array.starts_with(optimizer_prefix))
      checkpoint.state.optimizer[array.substr(optimizer_prefix.size())] = file.copy_as_float(array);
  }
  for (const auto& [key, value] : file.metadata()) {
    if (key.starts_with(setting_prefix))
      checkpoint.recipe.settings[key.substr(setting_prefix.size())] = value;
  }
  checkpoint.recipe.preprocessing = file.metadata("preprocessing");
  if (file.metadata().contains("parameters"))
    checkpoint.recipe.parameters = file.metadata("parameters");
  return checkpoint;
}

}  // namespace lockstep::detail

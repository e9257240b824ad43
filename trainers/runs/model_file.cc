// docs/files.md describes the format. Every later release must open every version of it.
#include <algorithm>

#include <lockstep/base/memory.h>
#include <lockstep/data/detail/safetensors.h>
#include <lockstep/tensor/ops.h>
#include <lockstep/trainers/model_file.h>
#include <lockstep/trainers/weights_file.h>

#include "base/errors.h"
#include "base/text.h"
#include "trainers/loss_monitor.h"
#include "trainers/runs/run_folder.h"

namespace lockstep {
namespace {

using namespace detail;

constexpr const char* model_version = "1";

/// Equal shares have equal names and shapes, so one rank's would load into any other's.
void check_is_whole(const nn::Model& model) {
  if (model.communicates()) {
    bad_argument(
        "a weights file holds a whole model, but a layer of this one communicates, so each rank "
        "may have only a share");
  }
}

void save_parameters(const nn::Model& model, const std::filesystem::path& path, Metadata metadata) {
  check_is_whole(model);
  const Tensor from_gpu =
      model.device() == Device::cpu ? Tensor() : to(model.weights(), Device::cpu);
  const ConstView weights = model.device() == Device::cpu ? model.weights() : from_gpu.view();
  if (!is_finite(weights))
    report_divergence(fmt::format("a weight is not finite, so {} was not written", path.string()));
  NamedArrays arrays;
  for (const nn::Parameter* parameter : model.parameters())
    arrays.emplace_back(parameter->name(), parameter->within(weights));
  metadata["format"] = "pt";
  save_safetensors(path, arrays, metadata);
}

SavedModel read_parameters(const std::filesystem::path& path) {
  const Safetensors file(path);
  std::int64_t elements = 0;
  for (const auto& [name, entry] : file.entries()) elements += entry.shape.elements();
  // It is there once as read, and once in a model.
  const MemoryLimit limit = lowest_memory_limit();
  if (elements * sizeof(float) > limit.bytes / 2) file.refuse("takes over half of " + limit.name);
  SavedModel saved{.file = path, .metadata = file.metadata()};
  for (const auto& [name, entry] : file.entries())
    saved.parameters[name] = file.copy_as_float(name);
  return saved;
}

void read_preprocessing(SavedModel& saved) {
  const Metadata& metadata = saved.metadata;
  if (metadata.contains("lockstep_checkpoint")) {
    bad_input(
        "{} is a checkpoint, not a model. Go on with its run by --resume; with --steps 1 too, that "
        "only writes its model.safetensors",
        saved.file);
  }
  if (!metadata.contains("lockstep_model")) return;
  if (metadata.at("lockstep_model") != model_version) {
    bad_input("{} is in version {} of the model format, and needs a newer Lockstep", saved.file,
              quote(metadata.at("lockstep_model")));
  }
  try {
    if (metadata.contains("preprocessing"))
      saved.preprocessing = Preprocessing::from_json(metadata.at("preprocessing"));
  } catch (const Error& error) {
    bad_input("{} is damaged: in its preprocessing, {}", saved.file, error.what());
  }
}

/// What to tell a user whose model has a checkpoint beside it that is later than `step`.
std::optional<std::string> later_checkpoint(const std::filesystem::path& model, std::int64_t step) {
  if (model.filename() != "model.safetensors") return std::nullopt;
  const std::optional<std::int64_t> later = resumable_after(step, model.parent_path() / ".");
  if (!later) return std::nullopt;
  return fmt::format(
      "a checkpoint of step {}. Finish the run with its own flags and --resume; with --steps 1 "
      "too, that only writes the checkpoint's model",
      *later);
}

}  // namespace

void detail::refuse_own_keys(const Metadata& metadata, std::vector<std::string> keys) {
  keys.insert(keys.end(), {"format", "lockstep_checkpoint", "lockstep_model", "preprocessing"});
  for (const std::string& key : keys) {
    if (metadata.contains(key))
      bad_argument("the key '{}' of a model's metadata is Lockstep's own", key);
  }
}

void save_weights(const nn::Model& model, const std::filesystem::path& path) {
  save_parameters(model, path, {});
}

void load_weights(nn::Model& model, const std::filesystem::path& path) {
  check_is_whole(model);
  read_parameters(path).load_into(model);
}

void save_model(const nn::Model& model, const std::filesystem::path& path,
                const std::optional<Preprocessing>& preprocessing, Metadata metadata) {
  refuse_own_keys(metadata, {});
  metadata["lockstep_model"] = model_version;
  if (preprocessing) metadata["preprocessing"] = preprocessing->to_json();
  save_parameters(model, path, std::move(metadata));
}

SavedModel read_model(const std::filesystem::path& path) {
  std::error_code ignored;
  const std::filesystem::path file =
      is_directory(path, ignored) ? path / "model.safetensors" : path;
  const std::string folder = file.has_parent_path() ? file.parent_path().string() : ".";
  if (const auto advice = exists(file, ignored) ? std::nullopt : later_checkpoint(file, -1))
    bad_input("{} has no model yet, but {}", folder, *advice);
  SavedModel saved = read_parameters(file);
  read_preprocessing(saved);
  const std::optional<std::int64_t> steps = steps_in(saved.metadata);
  if (const auto advice = steps ? later_checkpoint(file, *steps) : std::nullopt) {
    saved.warnings.push_back(
        fmt::format("{} is from step {}, but its run has {}", saved.file, *steps, *advice));
  }
  return saved;
}

void SavedModel::load_into(nn::Model& model) const {
  check_is_whole(model);
  for (const auto& [name, array] : parameters) {
    if (std::ranges::count(model.parameters(), name, &nn::Parameter::name) == 0)
      bad_input("{} holds {}, which the model does not have", file, quote(name));
  }
  for (const nn::Parameter* parameter : model.parameters()) {
    const std::string& name = parameter->name();
    if (!parameters.contains(name)) bad_input("{} lacks the model's {}", file, quote(name));
    const Tensor& stored = parameters.at(name);
    if (stored.shape() != parameter->shape()) {
      bad_input("{} holds {} of shape {}, but the model's is {}", file, quote(name),
                to_string(stored.shape()), to_string(parameter->shape()));
    }
  }
  for (const nn::Parameter* parameter : model.parameters())
    copy(parameters.at(parameter->name()), parameter->within(model.weights()));
}

}  // namespace lockstep

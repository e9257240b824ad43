// docs/files.md describes the format. Every later release must open every version of it.
#include <algorithm>
#include <set>

#include <lockstep/base/detail/call_site.h>
#include <lockstep/base/memory.h>
#include <lockstep/data/detail/text_file.h>
#include <lockstep/tensor/ops.h>
#include <lockstep/trainers/weights_file.h>

#include "base/json.h"
#include "base/os/output_file.h"
#include "trainers/checks.h"
#include "trainers/layout/grid.h"
#include "trainers/runs/run_folder.h"
#include "trainers/runs/saved_model.h"

namespace lockstep {
namespace {

using namespace detail;
namespace fs = std::filesystem;

constexpr const char* model_version = "1";

/// Equal shares have equal names and shapes, so one rank's would load into any other's.
void check_is_whole(const nn::Model& model) {
  if (model.communicates()) {
    bad_argument(
        "a weights file holds a whole model, but a layer of this one communicates, so each rank "
        "may have only a share");
  }
}

void save_parameters(const nn::Model& model, const fs::path& path, Metadata metadata) {
  check_is_whole(model);
  NamedArrays layout;
  for (const nn::Parameter* parameter : model.parameters())
    layout.emplace_back(parameter->name(),
                        ConstBuffer(nullptr, DType::float32, parameter->shape()));
  metadata["format"] = "pt";
  const bool writes = !model.is_divided() || Grid::of(model)->group().rank() == 0;
  const auto file = writes ? std::make_unique<NewFile>(path) : nullptr;
  if (file) file->write(safetensors_header(layout, metadata));
  bool are_finite = true;
  Weights::of(model).read(
      /*for_everyone=*/false, [&](std::int64_t /*first*/, const ConstView& piece) {
        are_finite = are_finite && is_finite(piece);
        file->write({static_cast<const char*>(piece.data()), ConstBuffer(piece).bytes()});
      });
  if (!are_finite)
    report_divergence(fmt::format("a weight is not finite, so {} was not written", path.string()));
  if (file) file->commit();
}

ArrayInFile array_in(const OpenFile& file, const std::string& name) {
  const Safetensors::Entry& entry = file->entry(name);
  const auto read = [file, name, dtype = entry.dtype.value_or(DType::uint8)](std::int64_t first,
                                                                             const View& out) {
    if (dtype == DType::float32) return file->read(name, first * sizeof(float), out);
    Tensor stored = Tensor::empty(out.shape(), dtype);
    file->read(name, first * size_of(dtype), stored);
    copy(stored, out);
  };
  return {entry.shape, read};
}

/// This is the one place that knows the versions of the model format. Older files of version 1 lack
/// only "steps" and some fields of the preprocessing, whose `from_json` fills those in.
SavedModel model_in(const fs::path& path, const OpenFile& file) {
  SavedModel saved{.file = path, .metadata = file->metadata()};
  std::string preprocessing;
  if (saved.metadata.contains("lockstep_checkpoint")) {
    // These are the weights that the run would save as its model if it ended at this step.
    const Checkpoint checkpoint = parse_checkpoint(*file);
    saved.in_file[""] =
        array_in(file, checkpoint.position.best_step > 0 ? "best_weights" : "weights");
    saved.settings = checkpoint.recipe.settings;
    preprocessing = checkpoint.recipe.preprocessing;
  } else {
    if (saved.metadata.contains("lockstep_model")) {
      check_version(*file, "model", model_version);
      if (saved.metadata.contains("preprocessing")) preprocessing = file->metadata("preprocessing");
    }
    for (const auto& [name, entry] : file->entries()) saved.in_file[name] = array_in(file, name);
  }
  try {
    if (!preprocessing.empty()) saved.preprocessing = Preprocessing::from_json(preprocessing);
  } catch (const Error& error) {
    file->refuse(fmt::format("is damaged: in its preprocessing, {}", error.what()));
  }
  return saved;
}

/// What to tell a user whose model has a checkpoint beside it that is later than `step`.
std::optional<std::string> later_checkpoint(const fs::path& model, std::int64_t step) {
  if (model.filename() != model_name) return std::nullopt;
  const FoundCheckpoint later = newest_intact(model.parent_path() / ".", step);
  if (!later.file) return std::nullopt;
  return fmt::format(
      "a checkpoint of step {}. Open {} instead, or finish the run with TrainingRunOptions::resume",
      later.steps, checkpoint_path(model.parent_path(), later.steps).string());
}

SavedModel open_file(const fs::path& path) {
  if (const auto advice = is_there(path) ? std::nullopt : later_checkpoint(path, -1))
    bad_input("there is no {} yet, but its run has {}", path.string(), *advice);
  const auto file = std::make_shared<const Safetensors>(path);
  if (file->metadata().contains("lockstep_checkpoint")) check_intact(*file);
  SavedModel saved = model_in(path, file);
  const std::optional<std::int64_t> steps = steps_in(saved.metadata);
  if (const auto advice = steps ? later_checkpoint(path, *steps) : std::nullopt) {
    saved.warnings.push_back(
        fmt::format("{} is from step {}, but its run has {}", saved.file, *steps, *advice));
  }
  return saved;
}

/// transformers saves a large model in several files, which an index lists.
SavedModel open_shards(const fs::path& index) try {
  std::set<std::string> shards;
  const nlohmann::json all = parse_json(read_model_text(index), index.string());
  for (const auto& shard : all.at("weight_map")) shards.insert(shard.get<std::string>());
  SavedModel whole{.file = index};
  for (const std::string& shard : shards) {
    if (shard.find('/') != std::string::npos)
      bad_input("{} names {}, which is not in its folder", whole.file, quote(shard));
    whole.in_file.merge(open_file(index.parent_path() / shard).in_file);
  }
  return whole;
} catch (const nlohmann::json::exception& error) {
  bad_input("{} is damaged: {}", index.string(), describe_json_error(error.what()));
}

SavedModel open_folder(const fs::path& folder) {
  if (is_there(folder / model_name)) return open_file(folder / model_name);
  if (const fs::path index = folder / "model.safetensors.index.json"; is_there(index))
    return open_shards(index);
  const FoundCheckpoint newest = newest_intact(folder);
  if (newest.obstacle) bad_input("{}", *newest.obstacle);
  if (!newest.file && !newest.problems.empty())
    bad_input("{} gives no model, and no intact checkpoint: {}", folder.string(),
              newest.problems[0]);
  if (!newest.file) {
    bad_input("{} has no model.safetensors{}", folder.string(),
              is_there(folder / "config.json")
                  ? ". Download that too, or have transformers write it with save_pretrained"
                  : ", and no checkpoint");
  }
  SavedModel saved = model_in(checkpoint_path(folder, newest.steps), newest.file);
  saved.warnings.insert(saved.warnings.end(), newest.problems.begin(), newest.problems.end());
  saved.warnings.push_back(
      fmt::format("{} has no model yet, so the weights are from {}", folder.string(), saved.file));
  return saved;
}

/// What the config.json of Hugging Face's in `folder` says that it holds, if there is one.
std::optional<std::string> kind_in_config(const fs::path& folder) try {
  const std::string type =
      parse_json(read_model_text(folder / "config.json"), "config.json").at("model_type");
  return type == "gpt2" ? "gpt" : type;
} catch (const std::exception&) {
  return std::nullopt;
}

std::optional<std::string> kind_in_file(const Safetensors& file, const fs::path& folder) {
  const Metadata& metadata = file.metadata();
  // A checkpoint names its model, unless that is the default or another program's.
  if (metadata.contains("setting.--model")) return metadata.at("setting.--model");
  if (metadata.contains("setting.--activation")) return "mlp";
  const auto has = [&](std::string_view ending, int axes) {
    return std::ranges::any_of(file.entries(), [&](const auto& named) {
      return named.first.ends_with(ending) && named.second.shape.axes() == axes;
    });
  };
  if (has("wte.weight", 2)) return "gpt";
  if (has("embed_tokens.weight", 2)) return kind_in_config(folder).value_or("llama");
  // A weight of one axis is a norm's, which a perceptron and a CNN lack.
  if (has("weight", 1)) return kind_in_config(folder);
  // The trainer's own files name their activation, and PyTorch's have only layers that it knows.
  const auto is_known_layer = [](const auto& named) {
    const int axes = named.second.shape.axes();
    return named.first.ends_with("weight") ? axes == 2 || axes == 4 : named.first.ends_with("bias");
  };
  if (metadata.contains("lockstep_model") ? !metadata.contains("activation")
                                          : !std::ranges::all_of(file.entries(), is_known_layer))
    return std::nullopt;
  return has("weight", 4) ? "cnn" : "mlp";
}

std::vector<ReadRun> sources_in_flat(const SavedModel& saved, const ArrayInFile& flat,
                                     const nn::Model& model) {
  // The first release's checkpoints lack this hash, so only their number of weights is checked.
  const auto hash = saved.metadata.find("parameters");
  if (flat.shape != Shape{model.length()} ||
      (hash != saved.metadata.end() && hash->second != hash_of_parameters(model)))
    bad_input("{} is for a model whose parameters have other names or shapes", saved.file);
  std::vector<ReadRun> sources;
  for (const nn::Parameter* parameter : model.parameters()) {
    sources.emplace_back([read = flat.read, offset = Weights::offset_of(*parameter)](
                             std::int64_t first, const View& out) { read(offset + first, out); });
  }
  return sources;
}

std::vector<ReadRun> sources_by_name(const std::string& file, const ArraysByName& arrays,
                                     const nn::Model& model) {
  for (const auto& [name, array] : arrays) {
    if (std::ranges::count(model.parameters(), name, &nn::Parameter::name) == 0)
      bad_input("{} holds {}, which the model does not have", file, quote(name));
  }
  std::vector<ReadRun> sources;
  for (const nn::Parameter* parameter : model.parameters()) {
    const std::string& name = parameter->name();
    if (!arrays.contains(name)) bad_input("{} lacks the model's {}", file, quote(name));
    const auto& [shape, read] = arrays.at(name);
    if (shape != parameter->shape()) {
      bad_input("{} holds {} of shape {}, but the model's is {}", file, quote(name),
                to_string(shape), to_string(parameter->shape()));
    }
    sources.push_back(read);
  }
  return sources;
}

}  // namespace

ArraysByName detail::arrays_of(const SavedModel& saved) {
  ArraysByName arrays = saved.in_file;
  for (const auto& [name, array] : saved.parameters) {
    const ConstView flat = array.reshape({array.elements()});
    arrays[name] = {array.shape(), [flat](std::int64_t first, const View& out) {
                      copy(flat.slice(0, first, first + out.elements()), out);
                    }};
  }
  return arrays;
}

SavedModel detail::finish_reading(SavedModel saved, Reading reading) {
  if (reading == Reading::later) return saved;
  // The weights are there once as read, and once in a model.
  const MemoryLimit limit = lowest_memory_limit();
  if (2 * sizeof(float) * saved.count_weights() > static_cast<double>(limit.bytes))
    bad_input("{} takes over half of {}", saved.file, limit.name);
  for (const auto& [name, array] : std::exchange(saved.in_file, {}))
    array.read(0, saved.parameters[name] = Tensor::empty(array.shape));
  return saved;
}

void detail::refuse_own_keys(const Metadata& metadata, std::vector<std::string> keys) {
  keys.insert(keys.end(), {"format", "lockstep_checkpoint", "lockstep_model", "preprocessing"});
  for (const std::string& key : keys) {
    if (metadata.contains(key))
      bad_argument("the key '{}' of a model's metadata is Lockstep's own", key);
  }
}

void save_weights(const nn::Model& model, const fs::path& path, std::source_location where) {
  const CallSite site(where);
  save_parameters(model, path, {});
}

void load_weights(nn::Model& model, const fs::path& path) {
  check_is_whole(model);
  read_model(path).load_into(model);
}

void save_model(const nn::Model& model, const fs::path& path,
                const std::optional<Preprocessing>& preprocessing, Metadata metadata,
                std::source_location where) {
  const CallSite site(where);
  refuse_own_keys(metadata, {});
  metadata["lockstep_model"] = model_version;
  if (preprocessing) metadata["preprocessing"] = preprocessing->to_json();
  save_parameters(model, path, std::move(metadata));
}

SavedModel read_model(const fs::path& path, Reading reading) {
  return finish_reading(is_folder(path) ? open_folder(path) : open_file(path), reading);
}

std::optional<std::string> kind_of_model(const fs::path& path) {
  const fs::path model = is_folder(path) ? path / model_name : path;
  const OpenFile checkpoint =
      is_folder(path) && !is_there(model) ? newest_intact(path).file : nullptr;
  try {
    return checkpoint ? kind_in_file(*checkpoint, path)
                      : kind_in_file(Safetensors(model), model.parent_path());
  } catch (const Error&) {
    // A folder may have its weights in shards, or in a format of another program.
    return is_folder(path) ? kind_in_config(path) : std::nullopt;
  }
}

double SavedModel::count_weights() const {
  double count = 0;
  for (const auto& [name, array] : arrays_of(*this))
    count += static_cast<double>(array.shape.elements());
  return count;
}

void SavedModel::load_into(nn::Model& model) const {
  check_is_whole(model);
  const ArraysByName arrays = arrays_of(*this);
  Weights::of(model).load(arrays.size() == 1 && arrays.contains("")
                              ? sources_in_flat(*this, arrays.at(""), model)
                              : sources_by_name(file, arrays, model));
  if (!parameters.empty()) Weights::of(model).memory();  // The tensors may not last.
}

}  // namespace lockstep

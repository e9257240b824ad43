// A model in a safetensors file, with the preprocessing of its inputs. Nothing here is a
// collective, except saving a divided model.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <source_location>
#include <string>
#include <vector>

#include <lockstep/data/preprocessing.h>
#include <lockstep/nn/model.h>

namespace lockstep {

/// As `save_weights`, with the preprocessing too. `metadata` is yours, such as the model's sizes.
/// The keys that docs/files.md gives for every model, such as "format", are refused in it.
void save_model(const nn::Model& model, const std::filesystem::path& path,
                const std::optional<Preprocessing>& preprocessing,
                std::map<std::string, std::string> metadata = {},
                std::source_location where = std::source_location::current());

/// When a file's weights are read. With `later` they stay in the file until a model needs them, so
/// each rank of a divided model reads only its own part. The file stays open until then, so a run
/// may save a newer one in its place. If the open file itself is overwritten or cannot be read, the
/// call that needs the weights throws, and the model may then have only some of them.
enum class Reading : std::uint8_t { now, later };

/// An array that is still in its file. `read` fills `out` with its elements from `first` on.
struct ArrayInFile {
  Shape shape;
  std::function<void(std::int64_t first, const View& out)> read;
};

/// What a model file holds. That is weights but no layers, so make the model first, and then load
/// into it.
struct SavedModel {
  std::string file;                            ///< Its path, for messages.
  std::map<std::string, Tensor> parameters;    ///< By name, as float32 on the CPU.
  std::optional<Preprocessing> preprocessing;  ///< A file from PyTorch has none.
  std::map<std::string, std::string> metadata;
  std::vector<std::string> warnings;  ///< Such as that its run has a later checkpoint.

  /// A checkpoint has the settings of its run. Its only parameter is called "", and has all weights
  /// end to end, as a Model has them. Under early stopping, they are the best so far.
  std::map<std::string, std::string> settings;

  /// With `Reading::later`, this takes the place of `parameters`.
  std::map<std::string, ArrayInFile> in_file;

  double count_weights() const;

  /// Unless the names and shapes are exactly the model's, this throws an Error of kind `input` and
  /// leaves the model as it was.
  void load_into(nn::Model& model) const;
};

/// `path` is a model file, a PyTorch state_dict, a checkpoint, or a folder, whose model may be in
/// shards. A folder with no model yet gives its newest intact checkpoint, with a warning. Throws an
/// Error of kind `input` that names the file and what is wrong with it.
SavedModel read_model(const std::filesystem::path& path, Reading reading = Reading::now);

/// Which of the trainer's models `path` holds, such as "mlp", "cnn" or "gpt". For a Hugging Face
/// folder of another model, this is its model_type. It loads no weights. It returns nothing if
/// `path` holds no such model, and `read_model` then says if the file is at fault.
std::optional<std::string> kind_of_model(const std::filesystem::path& path);

/// A chain of Linear layers.
struct LinearLayers {
  std::vector<std::int64_t> widths;  ///< From the inputs to the outputs.
  Tensor weights;                    ///< Flat, as a Model of those layers has them.
};

/// Finds the chain in a file that holds only Linear layers, under any names. The layers are put in
/// the numeric order of their names, or else in the only order that their widths allow. A missing
/// bias is zero.
LinearLayers linear_layers_of(const SavedModel& saved);

}  // namespace lockstep

// A family of models is what --model chooses. The table of them is in families.cc, and the rest of
// the trainer knows a family only by its row there.
#pragma once

#include <variant>

#include <lockstep/lockstep.h>

#include "programs/trainer/flags.h"

namespace lockstep::program {

/// A model that is yet to be built. Its weights take no memory until then.
struct Design {
  nn::Sequential layers;
  SavedModel initial;            ///< What --init holds, if it was given.
  std::string name;              ///< Such as "784-256-10 relu".
  double values_per_sample = 0;  ///< How many floats a pass holds for each sample.
  std::string size_flags;        ///< The flags that would make it smaller.
  RunDescription record;         ///< What a run shows and saves of it.
};

/// Uses up the design's layers, and frees its initial weights, which are as large as the model's.
nn::Model build_model(Design& design, std::uint64_t seed, Device device);

/// What a family hands to `train`.
struct Task {
  Design model;
  std::variant<PreparedData, TextData> data;
  std::string data_name;  ///< Such as "spirals, 18,000 train + 3,000 test".
  const nn::Loss& loss;
  bool decays_only_matrices = false;
  std::function<std::string(const nn::Model&)> sample_text;  ///< If set, for the report.
};

/// A model that predicts the next token, as the flags and --init describe it.
struct TextModel {
  SavedModel initial;
  std::optional<std::int64_t> vocabulary;  ///< A new model gets these two from its text.
  std::optional<Tokenizer> tokenizer;
  std::int64_t context = 0;

  /// Call it once the vocabulary and the tokenizer are known. It takes `initial` out of the model.
  std::function<Design(TextModel&)> design;
};

struct Family {
  std::string name;
  std::string learns_from;      ///< What --data must hold. Empty if there is a built-in task.
  std::vector<Flag> flags;      ///< A family that does not list one of these refuses it.
  Settings defaults;            ///< Where they differ from the flags' own.
  Settings defaults_with_init;  ///< Where those differ again.
  bool takes_images = false;
  bool chooses_length = false;  ///< Whether it trains on a small table until it stops improving.

  /// A collective. Reads the data, and describes the model to train on it.
  Task (*prepare)(const Group& world, Flags& flags, const TrainingRun& run);

  /// A collective. Predicts, evaluates or generates, and prints the result.
  void (*use)(const Group& world, const Flags& flags);

  /// For `prepare_text` and `use_text_model`, which all families of text models share.
  TextModel (*open_text_model)(const Flags& flags) = nullptr;
};

/// The first is the default.
const std::vector<Family>& families();

/// What the rows are made of: network_commands.cc, text_commands.cc and gpt.cc.
Task prepare_network(const Group& world, Flags& flags, const TrainingRun& run);
void use_network(const Group& world, const Flags& flags);
Task prepare_text(const Group& world, Flags& flags, const TrainingRun& run);
void use_text_model(const Group& world, const Flags& flags);
TextModel open_gpt(const Flags& flags);

}  // namespace lockstep::program

#include "trainers/runs/checkpoint_file.h"

#include <algorithm>

#include <lockstep/tensor/ops.h>

#include "base/errors.h"
#include "base/os/output_file.h"
#include "nn/weights/places.h"
#include "trainers/checks.h"

namespace lockstep::detail {
namespace {

constexpr const char* version = "1";
constexpr std::string_view setting_prefix = "setting.";

/// As the checksum lists an array.
std::string describe(DType dtype, const Shape& shape, const Hash& hash) {
  return fmt::format("{}{} {}", to_string(dtype), to_string(shape), hash.text());
}

std::string checksum_of(const Metadata& hashes, Metadata metadata) {
  metadata.erase("checksum");
  std::string text;
  for (const Metadata* entries : {&std::as_const(metadata), &hashes}) {
    for (const auto& [name, value] : *entries) text += fmt::format("{}={}\n", name, value);
  }
  return fingerprint(text);
}

Metadata metadata_of(const TrainerState& position, const Recipe& recipe) {
  Metadata metadata{{"lockstep_checkpoint", version},
                    {"steps", std::to_string(position.steps)},
                    {"epoch_loss_sum", fmt::format("{}", position.epoch_loss_sum)},
                    {"batch_loss", fmt::format("{}", position.batch_loss)},
                    {"seconds", fmt::format("{}", position.seconds)},
                    {"preprocessing", recipe.preprocessing},
                    {"parameters", recipe.parameters},
                    {"arithmetic", recipe.arithmetic}};
  if (position.was_interrupted) metadata["interrupted"] = "1";
  if (position.best_step > 0) {
    metadata["best_step"] = std::to_string(position.best_step);
    metadata["best_loss"] = fmt::format("{}", position.best_loss);
  }
  for (const auto& [name, value] : recipe.settings)
    metadata[std::string(setting_prefix) + name] = value;
  return metadata;
}

template <class Number>
Number number_in(const Safetensors& file, const std::string& key) {
  if (const auto number = parse_number<Number>(file.metadata(key))) return *number;
  file.refuse(fmt::format("is damaged: its '{}' is no number", key));
}

// The header holds the checksum and comes first, and an object store cannot seek. So the arrays
// are collected twice: to hash them, and then to write them.
void write_checkpoint(bool for_everyone, const StateInPlace& state, const Recipe& recipe,
                      const std::function<void(std::string_view)>& write) {
  const ConstBuffer whole(nullptr, DType::float32, {state.length});
  Metadata hashes;
  NamedArrays layout;
  for (const auto& [name, part] : state.arrays) {
    Hash hash;
    part.read(for_everyone,
              [&](std::int64_t /*first*/, const ConstView& piece) { hash.add(piece); });
    hashes[name] = describe(whole.dtype(), whole.shape(), hash);
    layout.emplace_back(name, whole);
  }
  Metadata metadata = metadata_of(state.position, recipe);
  metadata["checksum"] = checksum_of(hashes, metadata);

  write(safetensors_header(layout, metadata));
  for (const auto& [name, part] : state.arrays) {
    part.read(for_everyone, [&](std::int64_t /*first*/, const ConstView& piece) {
      write({static_cast<const char*>(piece.data()), ConstBuffer(piece).bytes()});
    });
  }
}

}  // namespace

void save_checkpoint(const StateInPlace& state, const Recipe& recipe, bool for_everyone,
                     const std::optional<std::filesystem::path>& path) {
  const auto file = path ? std::make_unique<NewFile>(*path) : nullptr;
  write_checkpoint(for_everyone, state, recipe, [&](std::string_view bytes) {
    if (file) file->write(bytes);
  });
  if (file) file->commit();
}

OpenFile checkpoint_in_memory(const StateInPlace& state, const Recipe& recipe) {
  const auto bytes = std::make_shared<std::string>();
  write_checkpoint(/*for_everyone=*/true, state, recipe, [&](std::string_view more) {
    if (bytes->empty())
      bytes->reserve(more.size() + (state.arrays.size() * state.length * sizeof(float)));
    *bytes += more;
  });
  return {new Safetensors("the state in memory", *bytes),
          [bytes](const Safetensors* file) { delete file; }};
}

Descriptor make_nameless_file() {
  std::error_code error;
  std::string path = std::filesystem::temp_directory_path(error) / "lockstep-state-XXXXXX";
  Descriptor file(error ? -1 : mkostemp(path.data(), O_CLOEXEC));
  if (!file || unlink(path.c_str()) != 0)
    bad_input("a divided model keeps its checkpoint in TMPDIR, which cannot be used: {}",
              error ? error.message() : last_system_error());
  return file;
}

OpenFile checkpoint_in_nameless_file(const StateInPlace& state, const Recipe& recipe) {
  const Descriptor file = make_nameless_file();
  write_checkpoint(/*for_everyone=*/true, state, recipe, [&](std::string_view bytes) {
    if (!write_fully(file.get(), bytes))
      throw_error(ErrorKind::storage, "cannot write a checkpoint in TMPDIR: {}",
                  last_system_error());
  });
  return std::make_shared<const Safetensors>(
      std::filesystem::path(fmt::format("/proc/self/fd/{}", file.get())));
}

std::string checksum_of(const Safetensors& file) {
  Metadata hashes;
  std::string piece;
  for (const auto& [name, entry] : file.entries()) {
    const DType dtype = entry.dtype.value_or(DType::uint8);
    const std::uint64_t bytes = entry.shape.elements() * size_of(dtype);
    Hash hash;
    for (std::uint64_t at = 0; at < bytes; at += piece.size()) {
      piece.resize(std::min<std::uint64_t>(bytes - at, piece_length * sizeof(float)));
      file.read(name, at, piece);
      hash.add(piece);
    }
    hashes[name] = describe(dtype, entry.shape, hash);
  }
  return checksum_of(hashes, file.metadata());
}

void check_intact(const Safetensors& file) {
  if (file.metadata("checksum") != checksum_of(file))
    file.refuse("is damaged: it does not match its checksum");
}

void check_version(const Safetensors& file, const std::string& format, std::string_view known) {
  const std::string& found = file.metadata("lockstep_" + format);
  if (found == known) return;
  file.refuse(fmt::format("is in version {} of the {} format, and needs a newer Lockstep",
                          quote(found), format));
}

Checkpoint parse_checkpoint(const Safetensors& file) {
  check_version(file, "checkpoint", version);
  const Metadata metadata = migrated(file.metadata());
  Checkpoint checkpoint{{.steps = number_in<std::int64_t>(file, "steps"),
                         .epoch_loss_sum = number_in<double>(file, "epoch_loss_sum"),
                         .batch_loss = number_in<double>(file, "batch_loss"),
                         .seconds = number_in<double>(file, "seconds"),
                         .was_interrupted = metadata.contains("interrupted")}};
  if (metadata.contains("best_step")) {
    checkpoint.position.best_step = number_in<std::int64_t>(file, "best_step");
    checkpoint.position.best_loss = number_in<double>(file, "best_loss");
  }
  if (!metadata.contains("preprocessing")) file.refuse("is damaged: it has no 'preprocessing'");
  checkpoint.recipe = {
      {}, metadata.at("preprocessing"), metadata.at("parameters"), metadata.at("arithmetic")};
  for (const auto& [key, value] : metadata) {
    if (key.starts_with(setting_prefix))
      checkpoint.recipe.settings[key.substr(setting_prefix.size())] = value;
  }
  return checkpoint;
}

void restore_checkpoint(const Group& group, Trainer& trainer, const Checkpoint& checkpoint) {
  const Safetensors* const file = checkpoint.file.get();
  const std::int64_t length = trainer.model().length();
  const std::int64_t steps = checkpoint.position.steps;
  if (steps < 0 || steps > trainer.scheduled_steps())
    bad_input("the checkpoint is of step {}, which this run does not have", steps);

  trainer.restore_in_place(checkpoint.position, [&](const StateInPlace::Arrays& arrays) {
    const auto fits = [&](const auto& named) {
      return arrays.contains(named.first) && named.second.dtype == DType::float32 &&
             named.second.shape == Shape{length};
    };
    if (file != nullptr &&
        (file->entries().size() != arrays.size() || !std::ranges::all_of(file->entries(), fits)))
      file->refuse("is not a checkpoint of this model, optimiser and run");

    Tensor room = Tensor::empty({std::min(piece_length, length)});
    for (const auto& [name, own] : arrays) {
      for (const auto [at, end] : pieces_of(length)) {
        const View piece = room.slice(0, 0, end - at);
        if (file != nullptr) file->read(name, at * sizeof(float), piece);
        group.broadcast(piece, checkpoint.holder);
        own.write(at, piece);
      }
    }
  });
}

}  // namespace lockstep::detail

#include "trainers/runs/checkpoint_file.h"

#include <algorithm>

#include <fmt/format.h>
#include <xxhash.h>

#include <lockstep/tensor/ops.h>

#include "base/os/output_file.h"
#include "trainers/trainer_state.h"

namespace lockstep::detail {
namespace {

constexpr const char* version = "1";
constexpr const char* interrupted = "interrupted";
constexpr std::string_view setting_prefix = "setting.";

// Arrays pass through memory in pieces of this many floats.
constexpr std::int64_t piece_length = 1 << 17;

/// The `fingerprint` of bytes that come in pieces.
class Hash {
 public:
  Hash() { XXH3_64bits_reset(state_.get()); }
  void add(const ConstBuffer& piece) {
    XXH3_64bits_update(state_.get(), piece.data(), piece.bytes());
  }

  /// As the checksum lists an array.
  std::string describe(DType dtype, const Shape& shape) const {
    return fmt::format("{}{} {:016x}", to_string(dtype), to_string(shape),
                       XXH3_64bits_digest(state_.get()));
  }

 private:
  std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state_{XXH3_createState(),
                                                                  XXH3_freeState};
};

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
  if (position.best_step > 0) {
    metadata["best_step"] = std::to_string(position.best_step);
    metadata["best_loss"] = fmt::format("{}", position.best_loss);
  }
  for (const auto& [name, value] : recipe.settings)
    metadata[std::string(setting_prefix) + name] = value;
  return metadata;
}

Metadata as_interrupted(Metadata metadata) {
  metadata[interrupted] = "1";
  return metadata;
}

template <class Number>
Number number_in(const Safetensors& file, const std::string& key) {
  if (const auto number = parse_number<Number>(file.metadata(key))) return *number;
  file.refuse(fmt::format("is damaged: its '{}' is no number", key));
}

using Part = StateInPlace::Part;
using UsePiece = std::function<void(const ConstBuffer&)>;

/// Passes a whole array on, in order.
using Collect = std::function<void(const Part& own, const UsePiece& use)>;

/// A collective. Rank 0, or everyone, gets each piece from the first member that has it.
void collect_pieces(const Group& group, bool for_everyone, const Part& own, const UsePiece& use) {
  std::vector<std::int64_t> ends(group.size());
  group.all_gather(own.range.end, ends);
  Tensor room = Tensor::empty({std::min(piece_length, std::ranges::max(ends))});
  std::int64_t at = 0;
  for (int member = 0; member < group.size(); ++member) {
    while (at < ends[member]) {
      const View piece = room.slice(0, 0, std::min(piece_length, ends[member] - at));
      const std::int64_t first = std::exchange(at, at + piece.elements()) - own.range.begin;
      if (group.rank() == member) copy(own.values.slice(0, first, first + piece.elements()), piece);
      if (for_everyone) {
        group.broadcast(piece, member);
      } else if (member != 0) {
        if (group.rank() == member) group.send(piece, 0);
        if (group.rank() == 0) group.recv(piece, member);
      }
      if (for_everyone || group.rank() == 0) use(piece);
    }
  }
}

// The header holds the checksum and comes first, and an object store cannot seek. So the arrays
// are collected twice: to hash them, and then to write them.
void write_checkpoint(Trainer& trainer, Metadata metadata, const Collect& collect,
                      const std::function<void(std::string_view)>& write) {
  const auto arrays = StateInPlace::arrays(trainer);
  const ConstBuffer like_weights = trainer.model().weights();
  Metadata hashes;
  NamedArrays layout;
  for (const auto& [name, part] : arrays) {
    Hash hash;
    collect(part, [&](const ConstBuffer& piece) { hash.add(piece); });
    hashes[name] = hash.describe(DType::float32, like_weights.shape());
    layout.emplace_back(name, like_weights);
  }
  metadata["checksum"] = checksum_of(hashes, metadata);

  write(safetensors_header(layout, metadata));
  for (const auto& [name, part] : arrays) {
    collect(part, [&](const ConstBuffer& piece) {
      write({static_cast<const char*>(piece.data()), piece.bytes()});
    });
  }
}

std::string checkpoint_in_memory(Trainer& trainer, Metadata metadata, const Collect& collect) {
  const std::size_t array_bytes =
      StateInPlace::arrays(trainer).size() * ConstBuffer(trainer.model().weights()).bytes();
  std::string bytes;
  write_checkpoint(trainer, std::move(metadata), collect, [&](std::string_view more) {
    if (bytes.empty()) bytes.reserve(more.size() + array_bytes);
    bytes += more;
  });
  return bytes;
}

void collect_own_pieces(const Part& own, const UsePiece& use) {
  const std::int64_t length = own.values.elements();
  Tensor room = Tensor::empty({std::min(piece_length, length)});
  for (std::int64_t at = 0; at < length; at += piece_length) {
    const View piece = room.slice(0, 0, std::min(piece_length, length - at));
    use(copy(own.values.slice(0, at, at + piece.elements()), piece));
  }
}

/// Calls `write` while the model has its latest weights. Returns false if there is no position.
bool with_position_alone(Trainer& trainer, const Recipe& recipe,
                         const std::function<void(const Metadata&)>& write) {
  const bool had_best = StateInPlace::use_best_weights(trainer, false);
  const std::optional<TrainerState> position = StateInPlace::position_alone(trainer);
  if (position) write(as_interrupted(metadata_of(*position, recipe)));
  StateInPlace::use_best_weights(trainer, had_best);
  return position.has_value();
}

}  // namespace

void save_checkpoint(const Group& group, Trainer& trainer, const Recipe& recipe,
                     const std::filesystem::path& path) {
  Metadata metadata = metadata_of(StateInPlace::position(trainer), recipe);
  const auto file = group.rank() == 0 ? std::make_unique<NewFile>(path) : nullptr;
  write_checkpoint(trainer, std::move(metadata), std::bind_front(collect_pieces, group, false),
                   [&](std::string_view bytes) {
                     if (file) file->write(bytes);
                   });
  if (file) file->commit();
}

std::string checkpoint_for_everyone(const Group& group, Trainer& trainer, const Recipe& recipe) {
  return checkpoint_in_memory(trainer,
                              as_interrupted(metadata_of(StateInPlace::position(trainer), recipe)),
                              std::bind_front(collect_pieces, group, true));
}

std::string checkpoint_alone(Trainer& trainer, const Recipe& recipe) {
  std::string bytes;
  with_position_alone(trainer, recipe, [&](const Metadata& metadata) {
    bytes = checkpoint_in_memory(trainer, metadata, collect_own_pieces);
  });
  return bytes;
}

bool save_checkpoint_alone(Trainer& trainer, const Recipe& recipe,
                           const std::filesystem::path& path) {
  return with_position_alone(trainer, recipe, [&](const Metadata& metadata) {
    NewFile file(path);
    write_checkpoint(trainer, metadata, collect_own_pieces,
                     [&](std::string_view bytes) { file.write(bytes); });
    file.commit();
  });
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
    hashes[name] = hash.describe(dtype, entry.shape);
  }
  return checksum_of(hashes, file.metadata());
}

void check_intact(const Safetensors& file) {
  if (file.metadata("checksum") != checksum_of(file))
    file.refuse("is damaged: it does not match its checksum");
}

Checkpoint parse_checkpoint(const Safetensors& file) {
  if (file.metadata("lockstep_checkpoint") != version) {
    file.refuse(fmt::format("is in version {} of the checkpoint format, and needs a newer Lockstep",
                            quote(file.metadata("lockstep_checkpoint"))));
  }
  Checkpoint checkpoint{{.steps = number_in<std::int64_t>(file, "steps"),
                         .epoch_loss_sum = number_in<double>(file, "epoch_loss_sum"),
                         .batch_loss = number_in<double>(file, "batch_loss"),
                         .seconds = number_in<double>(file, "seconds")}};
  if (file.metadata().contains("best_step")) {
    checkpoint.position.best_step = number_in<std::int64_t>(file, "best_step");
    checkpoint.position.best_loss = number_in<double>(file, "best_loss");
  }
  for (const auto& [key, value] : file.metadata()) {
    if (key.starts_with(setting_prefix))
      checkpoint.recipe.settings[key.substr(setting_prefix.size())] = value;
  }
  checkpoint.was_interrupted = file.metadata().contains(interrupted);
  checkpoint.recipe.preprocessing = file.metadata("preprocessing");
  if (file.metadata().contains("parameters"))
    checkpoint.recipe.parameters = file.metadata("parameters");
  if (file.metadata().contains("arithmetic"))
    checkpoint.recipe.arithmetic = file.metadata("arithmetic");
  return checkpoint;
}

void restore_checkpoint(const Group& group, Trainer& trainer, const Checkpoint& checkpoint) {
  const Safetensors* const file = checkpoint.file.get();
  const auto arrays = StateInPlace::arrays(trainer);
  const std::int64_t length = trainer.model().weights().elements();
  const std::int64_t steps = checkpoint.position.steps;
  const auto fits = [&](const auto& named) {
    return arrays.contains(named.first) && named.second.dtype == DType::float32 &&
           named.second.shape == Shape{length};
  };
  if (file != nullptr &&
      (file->entries().size() != arrays.size() || !std::ranges::all_of(file->entries(), fits) ||
       steps < 0 || steps > trainer.options().epochs * trainer.steps_per_epoch()))
    file->refuse("is not a checkpoint of this model, optimiser and run");

  Tensor room = Tensor::empty({std::min(piece_length, length)});
  for (const auto& [name, own] : arrays) {
    for (std::int64_t at = 0; at < length; at += piece_length) {
      const View piece = room.slice(0, 0, std::min(piece_length, length - at));
      if (file != nullptr) file->read(name, at * sizeof(float), piece);
      group.broadcast(piece, checkpoint.holder);
      const std::int64_t begin = std::max(at, own.range.begin);
      const std::int64_t end = std::min(at + piece.elements(), own.range.end);
      if (begin < end) {
        copy(piece.slice(0, begin - at, end - at),
             own.values.slice(0, begin - own.range.begin, end - own.range.begin));
      }
    }
  }
  StateInPlace::resume_at(trainer, checkpoint.position, checkpoint.was_interrupted);
}

}  // namespace lockstep::detail

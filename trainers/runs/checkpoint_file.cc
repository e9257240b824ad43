#include "trainers/runs/checkpoint_file.h"

#include <algorithm>

#include <xxhash.h>

#include <lockstep/tensor/ops.h>

#include "base/errors.h"
#include "base/os/output_file.h"

namespace lockstep::detail {
namespace {

constexpr const char* version = "1";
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

/// Passes a whole array to `use`, piece by piece, on rank 0 or on everyone. Each piece comes from
/// the first member that has it.
void collect_pieces(const Group* group, bool for_everyone, const StateInPlace::Part& own,
                    const std::function<void(const ConstBuffer&)>& use) {
  const int rank = group != nullptr ? group->rank() : 0;
  std::vector ends(group != nullptr ? group->size() : 1, own.range.end);
  if (group != nullptr) group->all_gather(own.range.end, ends);
  Tensor room = Tensor::empty({std::min(piece_length, std::ranges::max(ends))});
  std::int64_t at = 0;
  for (int member = 0; member < std::ssize(ends); ++member) {
    while (at < ends[member]) {
      const View piece = room.slice(0, 0, std::min(piece_length, ends[member] - at));
      const std::int64_t first = std::exchange(at, at + piece.elements()) - own.range.begin;
      if (rank == member) copy(own.values.slice(0, first, first + piece.elements()), piece);
      if (group != nullptr && for_everyone) {
        group->broadcast(piece, member);
      } else if (group != nullptr && member != 0) {
        if (rank == member) group->send(piece, 0);
        if (rank == 0) group->recv(piece, member);
      }
      if (for_everyone || rank == 0) use(piece);
    }
  }
}

// The header holds the checksum and comes first, and an object store cannot seek. So the arrays
// are collected twice: to hash them, and then to write them.
void write_checkpoint(const Group* group, bool for_everyone, const StateInPlace& state,
                      const Recipe& recipe, const std::function<void(std::string_view)>& write) {
  const ConstBuffer whole(nullptr, DType::float32, {state.length});
  Metadata hashes;
  NamedArrays layout;
  for (const auto& [name, part] : state.arrays) {
    Hash hash;
    collect_pieces(group, for_everyone, part, [&](const ConstBuffer& piece) { hash.add(piece); });
    hashes[name] = hash.describe(whole.dtype(), whole.shape());
    layout.emplace_back(name, whole);
  }
  Metadata metadata = metadata_of(state.position, recipe);
  metadata["checksum"] = checksum_of(hashes, metadata);

  write(safetensors_header(layout, metadata));
  for (const auto& [name, part] : state.arrays) {
    collect_pieces(group, for_everyone, part, [&](const ConstBuffer& piece) {
      write({static_cast<const char*>(piece.data()), piece.bytes()});
    });
  }
}

}  // namespace

void save_checkpoint(const Group* group, const StateInPlace& state, const Recipe& recipe,
                     const std::filesystem::path& path) {
  const bool writes = group == nullptr || group->rank() == 0;
  const auto file = writes ? std::make_unique<NewFile>(path) : nullptr;
  write_checkpoint(group, /*for_everyone=*/false, state, recipe, [&](std::string_view bytes) {
    if (file) file->write(bytes);
  });
  if (file) file->commit();
}

std::string checkpoint_bytes(const Group* group, const StateInPlace& state, const Recipe& recipe) {
  std::string bytes;
  write_checkpoint(group, /*for_everyone=*/true, state, recipe, [&](std::string_view more) {
    if (bytes.empty())
      bytes.reserve(more.size() + (state.arrays.size() * state.length * sizeof(float)));
    bytes += more;
  });
  return bytes;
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
  const std::int64_t length = trainer.model().weights().elements();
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
      for (std::int64_t at = 0; at < length; at += piece_length) {
        const View piece = room.slice(0, 0, std::min(piece_length, length - at));
        if (file != nullptr) file->read(name, at * sizeof(float), piece);
        group.broadcast(piece, checkpoint.holder);
        const std::int64_t begin = std::max(at, own.range.begin);
        const std::int64_t end = std::min(at + piece.elements(), own.range.end);
        if (begin >= end) continue;
        copy(piece.slice(0, begin - at, end - at),
             own.values.slice(0, begin - own.range.begin, end - own.range.begin));
      }
    }
  });
}

}  // namespace lockstep::detail

#include <algorithm>
#include <array>
#include <cstring>

#include <nlohmann/json.hpp>

#include <lockstep/data/detail/safetensors.h>
#include <lockstep/tensor/ops.h>

#include "base/errors.h"
#include "base/os/output_file.h"
#include "base/text.h"
#include "base/wire.h"
#include "data/files/source.h"

namespace lockstep::detail {
namespace {

using nlohmann::json;

// In the order of DType.
constexpr std::array<std::string_view, 8> dtype_names{"U8",  "I8",   "I32", "I64",
                                                      "F16", "BF16", "F32", "F64"};
constexpr std::size_t longest_header = 100'000'000;

std::optional<std::string_view> why_foreign(std::string_view start) {
  if (start.size() > 8 && start[8] == '{') return std::nullopt;
  if (start.starts_with("PK") || start.starts_with("\x80")) {
    return "is a zip file or a pickle, as torch.save writes; save the state_dict with "
           "safetensors.torch.save_file";
  }
  return "is not a safetensors file";
}

}  // namespace

void write_safetensors(const NamedArrays& arrays, const Metadata& metadata,
                       const std::function<void(std::string_view)>& write) {
  json header{{"__metadata__", metadata}};
  std::size_t end = 0;
  for (const auto& [name, array] : arrays) {
    header[name] = {{"dtype", dtype_names.at(static_cast<std::size_t>(array.dtype()))},
                    {"shape", std::vector(array.shape().begin(), array.shape().end())},
                    {"data_offsets", {end, end + array.bytes()}}};
    end += array.bytes();
  }
  std::string text = header.dump(-1, ' ', false, json::error_handler_t::replace);
  text.resize(((text.size() + 8 + 63) / 64 * 64) - 8, ' ');
  write(wire::encode<std::uint64_t>(text.size()) + text);
  for (const auto& [name, array] : arrays)
    write({static_cast<const char*>(array.data()), array.bytes()});
}

void save_safetensors(const std::filesystem::path& path, const NamedArrays& arrays,
                      const Metadata& metadata) {
  NewFile file(path);
  write_safetensors(arrays, metadata, [&](std::string_view bytes) { file.write(bytes); });
  file.commit();
}

Safetensors::Safetensors(std::string file, std::string_view bytes) : file_(std::move(file)) {
  if (const auto reason = why_foreign(bytes)) refuse(*reason);
  const auto length = wire::read<std::uint64_t>(bytes);
  if (length > bytes.size() || length > longest_header)
    refuse("is cut short or damaged: its header is longer than the file");
  try {
    parse(bytes.substr(0, length), bytes.substr(length));
  } catch (const json::exception&) {
    refuse("is damaged: its header is not the JSON that it should be");
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::input) throw;
    refuse(fmt::format("is damaged: {}", error.what()));
  }
}

void Safetensors::parse(std::string_view header, std::string_view data) {
  std::vector<std::pair<std::uint64_t, std::uint64_t>> ranges{{data.size(), data.size()}};
  const json all = json::parse(header, [&](int depth, json::parse_event_t, json&) {
    if (depth > 4) refuse("is damaged: its header nests too deeply");
    return true;
  });
  for (const auto& [name, fields] : all.items()) {
    if (name == "__metadata__") {
      if (!fields.is_null()) metadata_ = fields.get<Metadata>();
      continue;
    }
    const auto [begin, end] =
        ranges.emplace_back(fields.at("data_offsets").at(0), fields.at("data_offsets").at(1));
    if (begin > end || end > data.size())
      refuse(fmt::format("is cut short or damaged: {} lies beyond its end", quote(name)));
    Entry entry{.shape = Shape(fields.at("shape").get<std::vector<std::int64_t>>()),
                .bytes = data.substr(begin, end - begin)};
    const auto known = std::ranges::find(dtype_names, fields.at("dtype").get<std::string>());
    if (known != dtype_names.end()) entry.dtype = static_cast<DType>(known - dtype_names.begin());
    if (entry.dtype && entry.shape.elements() * size_of(*entry.dtype) != entry.bytes.size()) {
      refuse(fmt::format("is damaged: {} has not the bytes for its shape", quote(name)));
    }
    entries_.emplace(name, entry);
  }
  std::ranges::sort(ranges);
  std::uint64_t covered = 0;
  for (const auto& [begin, end] : ranges) {
    if (std::exchange(covered, end) != begin)
      refuse("is damaged: its arrays overlap, or leave bytes over");
  }
}

const std::string& Safetensors::metadata(const std::string& key) const {
  const auto found = metadata_.find(key);
  if (found == metadata_.end()) refuse(fmt::format("is damaged: its metadata lacks '{}'", key));
  return found->second;
}

ConstBuffer Safetensors::buffer(const std::string& name) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) refuse(fmt::format("has no array called {}", quote(name)));
  const auto& [dtype, shape, bytes] = found->second;
  if (!dtype)
    refuse(fmt::format("holds {} in a dtype that Lockstep lacks; save it as float32", quote(name)));
  return {bytes.data(), *dtype, shape};
}

Tensor Safetensors::copy_as_float(const std::string& name) const {
  const ConstBuffer stored = buffer(name);
  Tensor aligned = Tensor::empty(stored.shape(), stored.dtype());
  std::memcpy(aligned.view().data(), stored.data(), stored.bytes());
  return stored.dtype() == DType::float32 ? std::move(aligned) : cast(aligned, DType::float32);
}

void Safetensors::refuse(std::string_view problem) const { bad_input("{} {}", file_, problem); }

std::string read_safetensors_bytes(const std::filesystem::path& path) {
  InputFile file(path);
  std::string bytes = file.read_string(16);
  if (const auto reason = why_foreign(bytes)) file.refuse(*reason);
  for (std::string more; !(more = file.read_string(1 << 20)).empty(); bytes += more) {
    if (bytes.size() > most_data_bytes()) file.refuse("takes over a third of this host's memory");
  }
  return bytes;
}

}  // namespace lockstep::detail

#include <algorithm>
#include <array>

#include <lockstep/data/detail/safetensors.h>

#include "base/json.h"
#include "base/wire.h"
#include "data/files/files.h"

namespace lockstep::detail {
namespace {

using nlohmann::json;

// In the order of DType.
constexpr std::array<std::string_view, 8> dtype_names{"U8",  "I8",   "I32", "I64",
                                                      "F16", "BF16", "F32", "F64"};
constexpr std::size_t longest_header = 100'000'000;

void check_format(const Safetensors& file, std::string_view start) {
  if (start.size() > 8 && start[8] == '{') return;
  if (format_of(start) != FileFormat::zip) file.refuse("is not a safetensors file");
  file.refuse(
      "is a zip file, as torch.save writes; save the state_dict with safetensors.torch.save_file");
}

}  // namespace

std::string safetensors_header(const NamedArrays& arrays, const Metadata& metadata) {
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
  return wire::encode<std::uint64_t>(text.size()) + text;
}

Safetensors::Safetensors(std::string file, std::string_view bytes)
    : file_(std::move(file)), bytes_(bytes) {
  parse(bytes, bytes.size());
}

Safetensors::Safetensors(const std::filesystem::path& path) : file_(path) {
  const auto file =
      std::make_shared<InputFile>(path, FileFormats{FileFormat::safetensors, FileFormat::zip});
  std::string start = file->read_string(16);
  check_format(*this, start);
  if (file->is_gzipped()) {  // Such a file cannot be read from the middle.
    unpacked_ = std::make_shared<const std::string>(start + file->read_all());
    bytes_ = *unpacked_;
    parse(bytes_, bytes_.size());
    return;
  }
  const auto length = wire::decode<std::uint64_t>(start.substr(0, 8));
  start += file->read_string(std::min<std::uint64_t>(length, longest_header));
  parse(start, file->capacity());
  source_ = file;
}

void Safetensors::parse(std::string_view start, std::uint64_t size) try {
  check_format(*this, start);
  const auto length = wire::read<std::uint64_t>(start);
  if (length > start.size() || length > longest_header || 8 + length > size)
    refuse("is cut short or damaged: its header is longer than the file");

  const std::uint64_t data_bytes = size - 8 - length;
  std::vector<std::pair<std::uint64_t, std::uint64_t>> ranges{{data_bytes, data_bytes}};
  const json all = parse_json(start.substr(0, length), file_);
  for (const auto& [name, fields] : all.items()) {
    if (name == "__metadata__") {
      if (!fields.is_null()) metadata_ = fields.get<Metadata>();
      continue;
    }
    const auto [begin, end] =
        ranges.emplace_back(fields.at("data_offsets").at(0), fields.at("data_offsets").at(1));
    if (begin > end || end > data_bytes)
      refuse(fmt::format("is cut short or damaged: {} lies beyond its end", quote(name)));
    Entry entry{.shape = Shape(fields.at("shape").get<std::vector<std::int64_t>>()),
                .offset = 8 + length + begin};
    const auto known = std::ranges::find(dtype_names, fields.at("dtype").get<std::string>());
    if (known != dtype_names.end()) entry.dtype = static_cast<DType>(known - dtype_names.begin());
    if (entry.dtype && entry.shape.elements() * size_of(*entry.dtype) != end - begin) {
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
} catch (const json::exception&) {
  refuse("is damaged: its header is not the JSON that it should be");
} catch (const Error& error) {
  if (error.kind() == ErrorKind::input) throw;
  refuse(fmt::format("is damaged: {}", error.what()));
}

const std::string& Safetensors::metadata(const std::string& key) const {
  const auto found = metadata_.find(key);
  if (found == metadata_.end()) refuse(fmt::format("is damaged: its metadata lacks '{}'", key));
  return found->second;
}

const Safetensors::Entry& Safetensors::entry(const std::string& name) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) refuse(fmt::format("has no array called {}", quote(name)));
  if (!found->second.dtype)
    refuse(fmt::format("holds {} in a dtype that Lockstep lacks; save it as float32", quote(name)));
  return found->second;
}

ConstBuffer Safetensors::buffer(const std::string& name) const {
  const auto& [dtype, shape, offset] = entry(name);
  return {bytes_.substr(offset).data(), dtype.value_or(DType::uint8), shape};
}

void Safetensors::read(const std::string& name, std::uint64_t first, const Buffer& out) const {
  const std::uint64_t offset = entry(name).offset + first;
  auto* const to = static_cast<char*>(out.data());
  if (source_) return source_->read_at(static_cast<std::int64_t>(offset), {to, out.bytes()});
  bytes_.copy(to, out.bytes(), offset);
}

void Safetensors::refuse(std::string_view problem) const { bad_input("{} {}", file_, problem); }

}  // namespace lockstep::detail

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <map>

#include "base/encoding.h"
#include "base/os/descriptor.h"
#include "data/arrays/array.h"
#include "data/text/corpus.h"

namespace lockstep::detail {
namespace {

/// Tokens of four or eight bytes, read as two, would make every other number tiny.
bool seems_wider(std::string_view start) {
  std::array<int, 2> largest{};
  for (std::size_t at = 0; at + 4 <= start.size(); at += 4) {
    std::array<std::uint16_t, 2> halves{};
    std::memcpy(halves.data(), &start[at], 4);
    if (std::ranges::max(halves) == 0xFFFF) continue;  // Negative padding, such as -100.
    largest = {std::max<int>(largest[0], halves[0]), std::max<int>(largest[1], halves[1])};
  }
  return start.size() >= 64 && 256 * std::ranges::min(largest) < std::ranges::max(largest);
}

/// Tokens of one byte, read as two, would have the same few values in both halves. The low half of
/// a real 16-bit token takes nearly every value, or else its high half is 0.
bool seems_narrower(std::string_view start) {
  std::map<char, std::array<std::size_t, 2>> counts;  // Of each value, in each half.
  for (std::size_t at = 0; at < start.size(); ++at) ++counts[start[at]].at(at % 2);
  std::size_t in_both = 0;
  for (const auto& [value, halves] : counts)
    in_both += value != 0 ? 2 * std::ranges::min(halves) : 0;
  return counts.size() > 2 && counts.size() < 240 && 3 * in_both > 2 * start.size();
}

/// llm.c's files start with 256 int32: a date as a mark, a version and the number of tokens.
/// nanoGPT's are nothing but uint16.
ArrayHeader header_of_bin(const std::string& path, std::string_view start, std::uint64_t bytes) {
  std::array<std::uint32_t, 3> fields{};
  std::memcpy(fields.data(), start.data(), std::min(start.size(), sizeof(fields)));
  const auto [mark, version, count] = fields;
  if (mark == 20240520 || mark == 20240801) {
    if (version != (mark == 20240520 ? 1 : 7))
      bad_input("{} is in version {} of llm.c's format, which Lockstep lacks", path, version);
    return {{count}, {'u', mark == 20240520 ? 2U : 4U}, 1024};
  }
  // With no header to go by, any other file would pass for tokens.
  if (mark / 10'000 == 2024 && version < 100) {
    bad_input(
        "{} is a file of llm.c, but its mark {} says that it holds no tokens. It may hold weights, "
        "a tokenizer or questions",
        path, mark);
  }
  const std::string_view words = start.substr(0, start.find_last_of(" \n"));
  const auto is_control = [](unsigned char c) { return c < ' ' && std::isspace(c) == 0; };
  if (Decoder("UTF-8").decode(words, false) &&
      100 * (std::ranges::count_if(words, is_control) + 1) < std::ssize(words))
    bad_input("{} holds text, but its name says tokens; give it a name that ends in .txt", path);
  if (const bool is_wider = seems_wider(start); is_wider || seems_narrower(start)) {
    bad_input(
        "{0} seems to have tokens of {1} than 16 bits, but a .bin file does not say its type. A "
        ".npy file does; if the type is {2}, make one with: numpy.save('tokens.npy', "
        "numpy.fromfile(path, '{2}'))",
        path, is_wider ? "more" : "fewer", is_wider ? "int32" : "uint8");
  }
  if (bytes % 2 != 0)
    bad_input("{} has an odd number of bytes, but nanoGPT's tokens have two each", path);
  return {{bytes / 2}, {'u', 2}, 0};
}

/// It is checked against the file, and its shape has one axis.
ArrayHeader header_of(InputFile& file) {
  const std::string& path = file.name();
  const std::uint64_t bytes = file.stamp().bytes;
  if (file.is_gzipped()) file.refuse("is gzipped; unpack it, so that it can stay on the disk");
  const std::string_view start = file.start().substr(0, 4096);
  const bool is_npy = start.starts_with("\x93NUMPY") || ending_of(path) == ".npy";
  const ArrayHeader header = is_npy ? read_npy_header(file) : header_of_bin(path, start, bytes);
  const auto& [shape, type, header_bytes] = header;
  if (type.kind != 'u' && type.kind != 'i') file.refuse("must hold integers, which tokens are");
  if (type.column_major && std::ranges::count_if(shape, [](auto length) { return length > 1; }) > 1)
    file.refuse("is in Fortran's order; save it with numpy.ascontiguousarray");

  const std::uint64_t claimed = claimed_bytes(file, header);
  if (bytes < header_bytes || claimed != bytes - header_bytes) {
    file.refuse("is cut short or damaged: its header claims {} tokens, but the file has {} bytes",
                claimed / type.bytes, bytes);
  }
  return {{claimed / type.bytes}, type, header_bytes};
}

Descriptor open_to_read(const std::string& path) {
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) throw_error(ErrorKind::storage, "{} cannot be opened: {}", path, last_system_error());
  return file;
}

void read_tokens(const std::string& path, const Descriptor& kept_open, const FileStamp& stamp,
                 const ArrayHeader& header, std::int64_t first, std::span<std::int64_t> out) {
  const Descriptor opened = kept_open ? Descriptor() : open_to_read(path);
  thread_local std::string bytes;
  bytes.resize(out.size() * header.type.bytes);
  const auto offset = static_cast<std::int64_t>(header.bytes + (first * header.type.bytes));
  if (const auto problem =
          read_unchanged((kept_open ? kept_open : opened).get(), stamp, offset, bytes))
    throw_error(ErrorKind::storage, "{} {}", path, *problem);
  to_host_order(bytes, header.type);
  widen(bytes.data(), header.type, out);
}

}  // namespace

bool holds_tokens(const std::filesystem::path& path) {
  return ending_of(path) == ".bin" || ending_of(path) == ".npy";
}

Tokens::Tokens(const FileList& files) : name_(files.name) {
  // A corpus may have more shards than a process may have open. The rest are opened at each use.
  constexpr std::size_t most_open = 100;
  for (const std::string& path : files.paths) {
    InputFile file(path);
    const ArrayHeader header = header_of(file);
    const FileStamp stamp = file.stamp();
    const auto kept_open = std::make_shared<Descriptor>(
        shards_.size() < most_open ? open_to_read(path) : Descriptor());
    const std::int64_t begin = shards_.empty() ? 0 : size();
    const Range range{begin, begin + static_cast<std::int64_t>(header.shape.front())};
    shards_.emplace_back(Shard{path, range}).read = [=](std::int64_t first,
                                                        std::span<std::int64_t> out) {
      read_tokens(path, *kept_open, stamp, header, first, out);
    };
  }
}

Tokens::Tokens(const std::string& name, const ConstBuffer& tokens,
               std::shared_ptr<const void> owner)
    : name_(name), shards_{{name, {0, tokens.elements()}}} {
  const std::shared_ptr<const std::int32_t[]> all(std::move(owner), tokens.data<std::int32_t>());
  shards_.front().read = [all](std::int64_t first, std::span<std::int64_t> out) {
    std::copy_n(all.get() + first, out.size(), out.begin());
  };
  // A record starts with its prompt, whose tokens are negative.
  for (std::int64_t i = 0; i < size() && all[0] < 0; ++i) {
    if (all[i] < 0 && (i == 0 || all[i - 1] >= 0)) records_.push_back({i, i});
    ++records_.back().end;
  }
}

const Tokens::Shard& Tokens::shard_with(std::int64_t position) const {
  return *std::ranges::partition_point(
      shards_, [&](const Shard& shard) { return shard.range.end <= position; });
}

std::string Tokens::describe(std::int64_t position) const {
  std::int64_t token = 0;
  read(position, {&token, 1});
  const Shard& shard = shard_with(position);
  return fmt::format("{} has the token {} at position {}", shard.name, token,
                     position - shard.range.begin);
}

void Tokens::read(std::int64_t first, std::span<std::int64_t> out) const {
  while (!out.empty()) {
    const Shard& shard = shard_with(first);
    const std::int64_t count = std::min(std::ssize(out), shard.range.end - first);
    shard.read(first - shard.range.begin, out.first(count));
    first += count;
    out = out.subspan(count);
  }
}

}  // namespace lockstep::detail

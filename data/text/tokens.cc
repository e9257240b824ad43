#include "data/text/tokens.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/encoding.h"
#include "base/errors.h"
#include "base/text.h"

namespace lockstep::detail {
namespace {

/// llm.c's files start with 256 int32: a mark, a version and the number of tokens. nanoGPT's are
/// nothing but uint16.
NpyHeader header_of_bin(InputFile& file, std::string start) {
  std::array<std::uint32_t, 3> fields{};
  std::memcpy(fields.data(), start.data(), std::min(start.size(), sizeof(fields)));
  const auto [mark, version, count] = fields;
  if (mark == 20240520 || mark == 20240801) {
    if (version != (mark == 20240520 ? 1 : 7))
      file.refuse(fmt::format("is in version {} of llm.c's format, which Lockstep lacks", version));
    return {{count}, {'u', mark == 20240520 ? 2U : 4U}, 1024};
  }
  // With no header to go by, any other file would pass for tokens.
  start = start.substr(0, start.find_last_of(" \n"));
  const auto is_control = [](unsigned char c) { return c < ' ' && std::isspace(c) == 0; };
  if (as_utf8(start) == start &&
      100 * (std::ranges::count_if(start, is_control) + 1) < std::ssize(start))
    file.refuse("holds text, but its name says tokens; give it a name that ends in .txt");
  if (start.starts_with("PK\3\4"))
    file.refuse("is a zip file, as torch.save writes, and not tokens");
  return {{file.capacity() / 2}, {'u', 2}, 0};
}

/// Tokens of four or eight bytes, read as two, would each be followed by a zero.
bool seems_wider(std::string_view start) {
  for (std::size_t at = 2; at + 1 < start.size(); at += 4) {
    if (start[at] != 0 || start[at + 1] != 0) return false;
  }
  return start.size() >= 256 && start.find_first_not_of('\0') != std::string_view::npos;
}

template <class Stored>
void widen(const char* bytes, std::span<std::int64_t> out) {
  for (std::size_t i = 0; i < out.size(); ++i) {
    Stored token{};
    std::memcpy(&token, bytes + (i * sizeof(Stored)), sizeof(Stored));
    out[i] = static_cast<std::int64_t>(token);  // NOLINT(bugprone-signed-char-misuse): a number.
  }
}

template <class Signed>
void widen(const char* bytes, bool is_signed, std::span<std::int64_t> out) {
  is_signed ? widen<Signed>(bytes, out) : widen<std::make_unsigned_t<Signed>>(bytes, out);
}

}  // namespace

bool holds_tokens(const std::filesystem::path& path) {
  const std::string name = fold_case(path.filename().string());
  return std::ranges::any_of(std::array{".bin", ".npy", ".bin.gz", ".npy.gz"},
                             [&](const char* ending) { return name.ends_with(ending); });
}

Tokens::Tokens(std::string name, std::vector<std::int32_t> tokens)
    : name_(std::move(name)), size_(std::ssize(tokens)), in_memory_(std::move(tokens)) {}

Tokens::Tokens(const std::filesystem::path& path) : name_(path) {
  InputFile file(path);
  const std::uint64_t bytes = std::filesystem::file_size(path);
  if (file.capacity() != bytes)
    file.refuse("is gzipped; unpack it, so that it can stay on the disk");
  const std::string start = InputFile(path).read_string(4096);
  const bool is_npy = start.starts_with("\x93NUMPY") || fold_case(name_).ends_with(".npy");
  header_ = is_npy ? read_npy_header(file) : header_of_bin(file, start);
  const auto& [shape, type, header_bytes] = header_;
  if (header_bytes == 0 && seems_wider(start))
    file.refuse(
        "seems to have tokens of more than 16 bits; save them as uint16, or as a .npy file");
  if (type.kind != 'u' && type.kind != 'i') file.refuse("must hold integers, which tokens are");
  if (type.column_major && std::ranges::count_if(shape, [](auto length) { return length > 1; }) > 1)
    file.refuse("is in Fortran's order; save it with numpy.ascontiguousarray");

  std::uint64_t claimed = type.bytes;
  for (const std::uint64_t length : shape) {
    if (__builtin_mul_overflow(claimed, length, &claimed)) file.refuse("has a damaged header");
  }
  if (bytes < header_bytes || claimed != bytes - header_bytes) {
    file.refuse(
        header_bytes == 0
            ? "has an odd number of bytes, but nanoGPT's tokens have two each"
            : fmt::format(
                  "is cut short or damaged: its header claims {} tokens, but the file has {} bytes",
                  claimed / type.bytes, bytes));
  }
  size_ = static_cast<std::int64_t>(claimed / type.bytes);
  file_ = Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file_) file.refuse("cannot be opened: " + last_system_error());
}

void Tokens::read(std::int64_t first, std::span<std::int64_t> out) const {
  if (!file_) {
    std::copy_n(in_memory_.begin() + first, out.size(), out.begin());
    return;
  }
  const StoredAs& type = header_.type;
  thread_local std::string bytes;
  bytes.resize(out.size() * type.bytes);
  const auto offset = static_cast<off_t>(header_.bytes + (first * type.bytes));
  const ssize_t count = TEMP_FAILURE_RETRY(pread(file_.get(), bytes.data(), bytes.size(), offset));
  if (count != std::ssize(bytes)) {
    throw_error(ErrorKind::storage, "{} cannot be read: {}", name_,
                count < 0 ? last_system_error() : "it has become shorter");
  }
  for (std::size_t at = 0; type.big_endian && at < bytes.size(); at += type.bytes)
    std::reverse(&bytes[at], &bytes[at + type.bytes]);
  if (type.bytes == 1) widen<std::int8_t>(bytes.data(), type.kind == 'i', out);
  if (type.bytes == 2) widen<std::int16_t>(bytes.data(), type.kind == 'i', out);
  if (type.bytes == 4) widen<std::int32_t>(bytes.data(), type.kind == 'i', out);
  if (type.bytes == 8) widen<std::int64_t>(bytes.data(), out);
}

}  // namespace lockstep::detail

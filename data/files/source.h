#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/files/formats.h"

struct gzFile_s;

namespace lockstep::detail {

/// A user's bytes, read from start to end. Every failure is an Error of kind `input` that names
/// them.
class Source {
 public:
  virtual ~Source() = default;

  /// Returns how many bytes it read, which is fewer than asked only at the end.
  virtual std::size_t read(void* data, std::size_t bytes) = 0;
  std::string read_string(std::size_t most_bytes);

  /// All that is left. Each of its bytes, and of the `earlier` files' bytes, will take
  /// `memory_per_byte`. If that is `too_large`, it throws with the `advice`.
  std::string read_all(std::uint64_t memory_per_byte = 1, std::string_view advice = "",
                       std::uint64_t earlier = 0);

  const std::string& name() const { return name_; }

  /// The most that it can hold, so that a header which claims more can be refused before memory is
  /// taken.
  std::uint64_t capacity() const { return capacity_; }

  /// Throws "<name> <problem>".
  [[noreturn]] void refuse(std::string_view problem) const;

 protected:
  static constexpr std::uint64_t best_deflate_ratio = 1032;

  explicit Source(std::string name) : name_(std::move(name)) {}

  std::string name_;
  std::uint64_t capacity_ = 0;
};

/// One array or table may take a third of the tightest memory limit. For more than that, this
/// returns a phrase such as "over a third of this host's memory".
std::optional<std::string> too_large(std::uint64_t bytes);

/// A file, unpacked on the way if it is gzipped, whatever its name says.
class InputFile : public Source {
 public:
  /// Throws, and says what the file is, if it is in a known format that is not `wanted`: a Git LFS
  /// pointer or a pickle, say. Texts, tokens, and NumPy and IDX files always pass.
  explicit InputFile(const std::filesystem::path& path, FileFormats wanted = {});
  std::size_t read(void* data, std::size_t bytes) override;

  /// Its first bytes, whatever has been read.
  std::string_view start() const { return start_; }

 private:
  std::size_t read_from_disk(void* data, std::size_t bytes);

  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, nullptr};
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> gzipped_{nullptr, nullptr};
  std::string start_;
  std::size_t start_read_ = 0;
};

/// The names of the files in a user's zip file, such as an .npz, each with a way to open it. A
/// Source must not outlive its Opener.
using Opener = std::function<std::unique_ptr<Source>()>;
std::vector<std::pair<std::string, Opener>> members_of_zip(const std::filesystem::path& path);

}  // namespace lockstep::detail

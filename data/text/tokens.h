#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <lockstep/base/range.h>

#include "base/os/descriptor.h"
#include "data/arrays/array.h"

namespace lockstep::detail {

/// Whether the name is that of a file of token numbers.
bool holds_tokens(const std::filesystem::path& path);

/// A sequence of tokens, in memory or in files.
///
/// A file is read a window at a time. Unlike a mapping, that needs no address space, and a file
/// that someone cuts short gives an error and not a crash.
class Tokens {
 public:
  Tokens(std::string name, std::vector<std::int32_t> tokens);

  /// Those of one file after another.
  Tokens(std::string name, const std::vector<std::string>& paths);

  /// `count` of them, in memory that others may share.
  Tokens(std::string name, std::shared_ptr<const std::int32_t> first, std::int64_t count)
      : name_(std::move(name)), size_(count), in_memory_(std::move(first)) {}

  const std::string& name() const { return name_; }
  std::int64_t size() const { return size_; }

  /// Fills `out` with the tokens from `first` on.
  void read(std::int64_t first, std::span<std::int64_t> out) const;

  /// Such as "a.bin has the token 7 at position 12".
  std::string describe(std::int64_t position) const;

 private:
  struct File {
    std::string path;
    std::shared_ptr<const Descriptor> kept_open;
    StoredAs type;
    std::uint64_t offset;  ///< Of its first token, in bytes.
    Range range;           ///< Among all the tokens.

    void read(std::int64_t first, std::span<std::int64_t> out) const;
  };
  const File& file_with(std::int64_t position) const;

  std::string name_;
  std::int64_t size_ = 0;
  std::shared_ptr<const std::int32_t> in_memory_;
  std::vector<File> files_;
};

}  // namespace lockstep::detail

#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "base/os/descriptor.h"
#include "data/arrays/array.h"

namespace lockstep::detail {

/// Whether the name is that of a file of token numbers.
bool holds_tokens(const std::filesystem::path& path);

/// A sequence of tokens, in memory or in a file.
///
/// A file is read a window at a time. Unlike a mapping, that needs no address space, and a file
/// that someone cuts short gives an error and not a crash.
class Tokens {
 public:
  Tokens(std::string name, std::vector<std::int32_t> tokens);
  explicit Tokens(const std::filesystem::path& path);

  const std::string& name() const { return name_; }
  std::int64_t size() const { return size_; }

  /// Fills `out` with the tokens from `first` on.
  void read(std::int64_t first, std::span<std::int64_t> out) const;

 private:
  std::string name_;
  std::int64_t size_ = 0;
  std::vector<std::int32_t> in_memory_;
  Descriptor file_;
  NpyHeader header_;
};

}  // namespace lockstep::detail

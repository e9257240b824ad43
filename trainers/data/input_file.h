#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string_view>

struct gzFile_s;

namespace lockstep::detail {

/// A user's file, read from start to end and unpacked on the way if it is gzipped, whatever its
/// name says. Every failure is an Error of kind `input` that names it.
class InputFile {
 public:
  explicit InputFile(std::filesystem::path path);

  /// Returns how many bytes it read, which is fewer than asked only at the end of the file.
  std::size_t read(void* data, std::size_t bytes);

  /// The most that a file of this size can hold, so that a header which claims more can be refused
  /// before memory is taken.
  std::uint64_t capacity() const { return capacity_; }

  /// Throws "<path> <problem>".
  [[noreturn]] void refuse(std::string_view problem) const;

 private:
  std::filesystem::path path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
  std::uint64_t capacity_ = 0;
};

}  // namespace lockstep::detail

// The safetensors format: a u64 length, that much JSON, and then the arrays' bytes with no gaps.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <lockstep/tensor/tensor.h>

namespace lockstep::detail {

class InputFile;

using Metadata = std::map<std::string, std::string>;
using NamedArrays = std::vector<std::pair<std::string, ConstBuffer>>;

/// All that comes before the arrays' bytes, which must follow in this order. Its length is a
/// multiple of 64. It takes only the arrays' dtypes and shapes.
std::string safetensors_header(const NamedArrays& arrays, const Metadata& metadata);

/// A view of such a file's bytes. Every failure is an Error of kind `input` that names the file.
class Safetensors {
 public:
  Safetensors(std::string file, std::string_view bytes);

  /// Reads only the header, and leaves the arrays to `read`. So the file may be of any size.
  explicit Safetensors(const std::filesystem::path& path);

  struct Entry {
    std::optional<DType> dtype;  ///< Unless Lockstep lacks it.
    Shape shape;
    std::uint64_t offset = 0;  ///< In the file.
  };

  const std::map<std::string, Entry>& entries() const { return entries_; }
  const Entry& entry(const std::string& name) const;  ///< Throws unless it has a dtype.
  const Metadata& metadata() const { return metadata_; }
  const std::string& metadata(const std::string& key) const;

  /// Where it lies, which may be off its dtype's alignment. Not for a file that was opened by path.
  ConstBuffer buffer(const std::string& name) const;

  /// Fills `out` with the array's bytes, from the `first` on.
  void read(const std::string& name, std::uint64_t first, const Buffer& out) const;

  /// Throws "<file> <problem>".
  [[noreturn]] void refuse(std::string_view problem) const;

 private:
  void parse(std::string_view start, std::uint64_t size);

  std::string file_;
  std::string_view bytes_;
  std::shared_ptr<const std::string> unpacked_;  ///< Holds the bytes of a gzipped file.
  std::shared_ptr<const InputFile> source_;      ///< In place of the bytes, for any other file.
  std::map<std::string, Entry> entries_;
  Metadata metadata_;
};

}  // namespace lockstep::detail

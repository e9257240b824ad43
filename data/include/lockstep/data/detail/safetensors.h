// The safetensors format: a u64 length, that much JSON, and then the arrays' bytes with no gaps.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <lockstep/tensor/tensor.h>

namespace lockstep::detail {

using Metadata = std::map<std::string, std::string>;
using NamedArrays = std::vector<std::pair<std::string, ConstBuffer>>;

/// Gives `write` the file, in pieces. The arrays are on the host, and are stored in this order from
/// an offset that is a multiple of 64.
void write_safetensors(const NamedArrays& arrays, const Metadata& metadata,
                       const std::function<void(std::string_view)>& write);
void save_safetensors(const std::filesystem::path& path, const NamedArrays& arrays,
                      const Metadata& metadata);

/// A view of such a file's bytes. Every failure is an Error of kind `input` that names the file.
class Safetensors {
 public:
  Safetensors(std::string file, std::string_view bytes);

  struct Entry {
    std::optional<DType> dtype;  ///< Unless Lockstep lacks it.
    Shape shape;
    std::string_view bytes;
  };

  const std::map<std::string, Entry>& entries() const { return entries_; }
  const Metadata& metadata() const { return metadata_; }
  const std::string& metadata(const std::string& key) const;

  /// Where it lies, which may be off its dtype's alignment.
  ConstBuffer buffer(const std::string& name) const;
  Tensor copy_as_float(const std::string& name) const;

  /// Throws "<file> <problem>".
  [[noreturn]] void refuse(std::string_view problem) const;

 private:
  void parse(std::string_view header, std::string_view data);

  std::string file_;
  std::map<std::string, Entry> entries_;
  Metadata metadata_;
};

/// All of a user's file that is meant to be in that format.
std::string read_safetensors_bytes(const std::filesystem::path& path);

}  // namespace lockstep::detail

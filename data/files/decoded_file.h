// The one way from a user's bytes to text, for tables, texts and the files of a model.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "base/encoding.h"
#include "base/text.h"
#include "data/files/source.h"

namespace lockstep::detail {

/// A file in UTF-8, UTF-16, UTF-32 or Windows-1252, read as UTF-8 with no byte-order mark. The
/// whole file has one encoding. What does not decode is an Error of kind `input` that names the
/// byte, and says how to convert the file.
class DecodedFile {
 public:
  struct Options {
    std::string_view if_binary;  ///< Advice for a file that is no text at all.

    /// ICU knows a language by its sentences, and is often wrong about a table's.
    bool is_prose = false;

    /// Decodes only UTF-16 and UTF-32, and leaves all other bytes as they are.
    bool only_wide = false;
  };
  DecodedFile(const std::filesystem::path& path, const Options& options)
      : file_(path), options_(options) {}

  /// At least so many bytes of text, unless the file ends first.
  std::string read(std::size_t bytes);
  bool is_at_end() const { return is_at_end_; }

  /// Tells of a file that was read as Windows-1252, since nothing can prove that guess.
  void report(Warnings& warnings) const;

 private:
  std::string decode(std::string_view piece);
  [[noreturn]] void refuse_binary(std::string_view reason) const;
  std::string describe_failure(const Decoder& decoder) const;
  [[noreturn]] void refuse_encoding(std::string_view why_not_western) const;

  InputFile file_;
  Options options_;
  bool is_at_end_ = false;
  std::uint64_t plain_bytes_ = 0;  ///< The ASCII at the start, which needs no decoder.
  std::uint64_t offset_ = 0;       ///< Of the next piece to decode.
  std::optional<Decoder> decoder_;
  Detection detected_;
  std::string not_utf8_;  ///< The first byte that rules UTF-8 out, for messages.
};

}  // namespace lockstep::detail

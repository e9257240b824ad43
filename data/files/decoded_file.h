// The one way from a user's bytes to text, for tables, texts and the files of a model.
#pragma once

#include "base/encoding.h"
#include "base/text.h"
#include "data/files/source.h"

namespace lockstep::detail {

/// The name of the encoding that ICU finds in a sample of a file.
std::string encoding_of(std::string_view sample);
bool is_utf16_or_32(std::string_view encoding);

/// A file in UTF-8, UTF-16, UTF-32 or Windows-1252, read as UTF-8 with no byte-order mark. The
/// whole file has one encoding. Any other file is refused, with the way to convert it.
class DecodedFile : public Source {
 public:
  /// Nothing can prove that a file is Windows-1252, so reading it that way adds a warning.
  DecodedFile(const std::filesystem::path& path, Warnings& warnings)
      : Source(path.string()), file_(path), warnings_(warnings) {}

  std::size_t read(void* data, std::size_t bytes) override;

 private:
  std::string decode_piece();
  [[noreturn]] void refuse_binary(std::string_view reason) const;
  [[noreturn]] void refuse_encoding(std::string_view reason) const;

  InputFile file_;
  Warnings& warnings_;
  std::uint64_t offset_ = 0;  ///< In the file, of the next piece to decode.
  std::string text_;          ///< Decoded, but not yet read.
  bool is_at_end_ = false;
  std::string encoding_;
  std::optional<Decoder> decoder_;  ///< None while the file is plain ASCII.
  std::string not_utf8_;            ///< For messages: ", because of" a byte that is not UTF-8.
};

}  // namespace lockstep::detail

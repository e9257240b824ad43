// Bytes into text, and the comparing of names. ICU does the work.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

struct UConverter;

namespace lockstep::detail {

/// Turns a stream of bytes into UTF-8, piece by piece.
class Decoder {
 public:
  /// For an encoding by its name, such as "UTF-32LE". The first byte is at `offset` in its file.
  explicit Decoder(const std::string& encoding, std::uint64_t offset = 0);

  /// Nothing if the bytes are not in that encoding. A character may span two pieces.
  std::optional<std::string> decode(std::string_view bytes, bool is_last);

  /// After a failure, a phrase such as "the byte 0xE9 at offset 3".
  std::string bad_byte() const;

 private:
  std::shared_ptr<UConverter> converter_;
  std::uint64_t offset_;
};

/// For a name in a binary file, or a cell for an old model: `bytes` themselves if they are UTF-8,
/// or else as Windows-1252.
std::string as_utf8(std::string_view bytes);

/// In lower case and with one form for each accented letter, for comparing names.
std::string fold_case(std::string_view utf8);

/// Without spaces, no-break spaces and byte-order marks at its ends.
std::string_view trim(std::string_view text);

}  // namespace lockstep::detail

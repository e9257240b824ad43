// Bytes into text, and the comparing of names. ICU does the work.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

struct UConverter;

namespace lockstep::detail {

/// Turns a stream of bytes into UTF-8, piece by piece.
class Decoder {
 public:
  /// For an encoding by its name, such as "UTF-32LE".
  explicit Decoder(const std::string& encoding);

  /// Nothing if the bytes are not in that encoding. A character may span two pieces.
  std::optional<std::string> decode(std::string_view bytes, bool is_last);

  /// After a failure: the bytes that form no character, and how many came before them.
  std::string bad_bytes() const;
  std::size_t good_bytes() const { return taken_ - bad_bytes().size(); }

 private:
  std::shared_ptr<UConverter> converter_;
  std::size_t taken_ = 0;
};

/// What ICU's detector makes of a sample.
struct Detection {
  std::string unicode;  ///< Such as "UTF-16LE", or else empty.
  std::string other;    ///< An encoding that fits far better than Windows-1252 does, or else empty.
};
Detection detect_encoding(std::string_view sample);

/// Any bytes at all decode as Windows-1252, and nearly any as UTF-16. These two tell whether the
/// result is text. The first names something that no Western European language has, or returns "".
std::string not_western(std::string_view utf8);
bool has_many_non_characters(std::string_view utf8);

/// For a name in a binary file, or a cell for an old model: `bytes` themselves if they are UTF-8,
/// or else as Windows-1252.
std::string as_utf8(std::string_view bytes);

/// In lower case and with one form for each accented letter, for comparing names.
std::string fold_case(std::string_view utf8);

/// Without spaces, no-break spaces and byte-order marks at its ends.
std::string_view trim(std::string_view text);

}  // namespace lockstep::detail

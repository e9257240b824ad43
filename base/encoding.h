// Text in whatever encoding a spreadsheet chose, as UTF-8. ICU does the work.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

struct UConverter;

namespace lockstep::detail {

/// Turns a stream of bytes into UTF-8, piece by piece.
class Decoder {
 public:
  /// For an encoding by its name, such as "UTF-32LE". With none, bytes stay as they are.
  explicit Decoder(const std::string& encoding = "");

  /// Nothing if the bytes are damaged. A character may span two pieces.
  std::optional<std::string> decode(std::string bytes, bool is_last);

 private:
  std::shared_ptr<UConverter> converter_;
};

/// The name of the kind of UTF-16 or UTF-32 that a file starts in, or else "". Narrower encodings
/// are left to `as_utf8`, since one file can have cells in several.
std::string wide_encoding_of(std::string_view start);

/// `bytes` themselves if they are UTF-8, or else as read in Windows' code page for Western Europe.
std::string as_utf8(std::string_view bytes);

/// In lower case and with one form for each accented letter, for comparing names.
std::string fold_case(std::string_view utf8);

/// Without spaces, no-break spaces and byte-order marks at its ends.
std::string_view trim(std::string_view text);

}  // namespace lockstep::detail

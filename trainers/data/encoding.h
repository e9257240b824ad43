// Text in whatever encoding a spreadsheet chose, as UTF-8.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace lockstep::detail {

/// Turns a stream of bytes into UTF-8, piece by piece.
class Decoder {
 public:
  /// `encoding` is one of iconv's names.
  explicit Decoder(const char* encoding);

  /// Nothing if the bytes are not of that encoding. A character may span two pieces.
  std::optional<std::string> decode(std::string_view bytes);
  bool is_in_mid_character() const { return !unfinished_.empty(); }

 private:
  std::unique_ptr<void, int (*)(void*)> converter_;
  std::string unfinished_;
};

/// The encoding of a file that starts with `head`, if its characters are wider than a byte.
const char* wide_encoding_of(std::string_view head);

/// `bytes` themselves if they are UTF-8, or else as read in Windows' code page for Western Europe.
std::string as_utf8(std::string_view bytes);

/// In lower case, for comparing names.
std::string fold_case(std::string_view utf8);

/// Without spaces, no-break spaces and byte-order marks at its ends.
std::string_view trim(std::string_view text);

/// In quotes for a message: shortened, and with nothing that a terminal would obey.
std::string quote(std::string_view utf8);

}  // namespace lockstep::detail

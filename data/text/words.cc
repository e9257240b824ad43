// GPT-2 defines its words by this pattern:
//
//   's|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+
//
// A loop needs no memory for it, where an engine for patterns needs some for every character.
#include "data/text/words.h"

#include <cstdint>

#include <unicode/uniset.h>
#include <unicode/utf8.h>

namespace lockstep::detail {
namespace {

enum class Kind : std::uint8_t { letter, number, space, other };

icu::UnicodeSet set_of(const char16_t* pattern) {
  UErrorCode status = U_ZERO_ERROR;
  icu::UnicodeSet set(pattern, status);
  set.freeze();
  return set;
}

/// By Unicode 16, which Hugging Face's tokenizers use. A host's ICU may know a later version or an
/// earlier one, so we ask it only about version 14, and list what came after that.
Kind kind_of(UChar32 c) {
  static const icu::UnicodeSet letters = set_of(
      uR"([[\p{L}&\p{Age=14.0}] \u1C89\u1C8A \uA7CB-\uA7CD \uA7DA-\uA7DC \x{105C0}-\x{105F3}
      \x{10D4A}-\x{10D65} \x{10D6F}-\x{10D85} \x{10EC2}-\x{10EC4} \x{1123F}\x{11240}
      \x{11380}-\x{11389} \x{1138B} \x{1138E} \x{11390}-\x{113B5} \x{113B7} \x{113D1} \x{113D3}
      \x{11BC0}-\x{11BE0} \x{11F02} \x{11F04}-\x{11F10} \x{11F12}-\x{11F33} \x{1342F}
      \x{13441}-\x{13446} \x{13460}-\x{143FA} \x{16100}-\x{1611D} \x{16D40}-\x{16D6C} \x{18CFF}
      \x{1B132} \x{1B155} \x{1DF25}-\x{1DF2A} \x{1E030}-\x{1E06D} \x{1E4D0}-\x{1E4EB}
      \x{1E5D0}-\x{1E5ED} \x{1E5F0} \x{2B739} \x{2EBF0}-\x{2EE5D} \x{31350}-\x{323AF}])");
  static const icu::UnicodeSet numbers = set_of(
      uR"([[\p{N}&\p{Age=14.0}] \x{10D40}-\x{10D49} \x{116D0}-\x{116E3} \x{11BF0}-\x{11BF9}
      \x{11F50}-\x{11F59} \x{16130}-\x{16139} \x{16D70}-\x{16D79} \x{1CCF0}-\x{1CCF9}
      \x{1D2C0}-\x{1D2D3} \x{1E4F0}-\x{1E4F9} \x{1E5F1}-\x{1E5FA}])");
  static const icu::UnicodeSet spaces = set_of(uR"([\p{White_Space}&\p{Age=14.0}])");
  if (letters.contains(c) != 0) return Kind::letter;
  if (spaces.contains(c) != 0) return Kind::space;
  return numbers.contains(c) != 0 ? Kind::number : Kind::other;
}

/// Moves `at` past one character.
Kind take(std::string_view text, std::size_t& at) {
  UChar32 c = 0;
  // NOLINTNEXTLINE(bugprone-inc-dec-in-conditions): ICU's.
  U8_NEXT_OR_FFFD(reinterpret_cast<const std::uint8_t*>(text.data()), at, text.size(), c);
  return kind_of(c);
}

}  // namespace

std::string_view first_word(std::string_view text) {
  if (text.front() == '\'') {
    for (const std::string_view ending : {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"}) {
      if (text.starts_with(ending)) return text.substr(0, ending.size());
    }
  }
  std::size_t last = text.front() == ' ' && text.size() > 1 ? 1 : 0;
  std::size_t end = last;
  const Kind kind = take(text, end);
  for (std::size_t next = end; end < text.size() && take(text, next) == kind; end = next)
    last = end;
  // The last of several spaces is left for the word that follows.
  return text.substr(0, kind == Kind::space && end < text.size() && last > 0 ? last : end);
}

}  // namespace lockstep::detail

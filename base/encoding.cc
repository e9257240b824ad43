#include "base/encoding.h"

#include <algorithm>
#include <array>
#include <span>

#include <unicode/casemap.h>
#include <unicode/normalizer2.h>
#include <unicode/regex.h>
#include <unicode/uchar.h>
#include <unicode/ucnv.h>
#include <unicode/ucsdet.h>
#include <unicode/unistr.h>
#include <unicode/ustring.h>

#include "base/text.h"

namespace lockstep::detail {

using namespace std::string_view_literals;

Decoder::Decoder(const std::string& encoding) {
  UErrorCode status = U_ZERO_ERROR;
  converter_ = {ucnv_open(encoding.c_str(), &status), ucnv_close};
  ucnv_setToUCallBack(converter_.get(), UCNV_TO_U_CALLBACK_STOP, nullptr, nullptr, nullptr,
                      &status);
}

std::optional<std::string> Decoder::decode(std::string_view bytes, bool is_last) {
  std::u16string units(bytes.size() + 4, u'\0');
  char16_t* out = units.data();
  const char* in = bytes.begin();
  UErrorCode status = U_ZERO_ERROR;
  ucnv_toUnicode(converter_.get(), &out, out + units.size(), &in, bytes.end(), nullptr,
                 static_cast<UBool>(is_last), &status);
  taken_ += in - bytes.begin();
  if (U_FAILURE(status) != 0) return std::nullopt;
  std::string text;
  return icu::UnicodeString(units.data(), static_cast<int>(out - units.data())).toUTF8String(text);
}

std::string Decoder::bad_bytes() const {
  std::array<char, 32> bytes{};
  std::int8_t count = bytes.size();
  UErrorCode status = U_ZERO_ERROR;
  ucnv_getInvalidChars(converter_.get(), bytes.data(), &count, &status);
  return {bytes.begin(), bytes.begin() + count};
}

Detection detect_encoding(std::string_view sample) {
  UErrorCode status = U_ZERO_ERROR;
  const icu::LocalUCharsetDetectorPointer detector(ucsdet_open(&status));
  ucsdet_setText(detector.getAlias(), sample.data(), static_cast<int>(sample.size()), &status);
  int count = 0;
  const UCharsetMatch** const best_first = ucsdet_detectAll(detector.getAlias(), &count, &status);
  Detection found;
  int of_other = 0;
  for (const UCharsetMatch* match : std::span(best_first, count)) {
    const std::string name = ucsdet_getName(match, &status);
    const int confidence = ucsdet_getConfidence(match, &status);
    // Only what is nearly all UTF-8 matches that, but any bytes may get up to 25 for the others.
    if (name != "UTF-8" && confidence <= 25) continue;
    if (name.starts_with("UTF-")) return {.unicode = name};
    if (name == "ISO-8859-1" || name == "windows-1252") {
      if (3 * confidence >= 2 * of_other) found.other.clear();
      of_other = -1;
    } else if (of_other == 0) {
      found.other = name;
      of_other = confidence;
    }
  }
  return found;
}

std::string not_western(std::string_view utf8) {
  // A byte that Windows-1252 lacks; a character of UTF-8, such as "Ã©"; or a word of another
  // script, which gives four signs in a row that are neither ASCII nor usual punctuation. One
  // sign that is repeated, as in "€€€€", is no word.
  constexpr auto* pattern =
      uR"([\x80-\x9F]|[ÂÃÄÅâ][\xA0-\xBF€‚ƒ„…†‡ˆ‰Š‹ŒŽ‘’“•˜™š›œžŸ]|)"
      uR"((?!(.)\1{3})[[\xA1-\xFF€‚ƒ†‡ˆ‰ŠŒŽ˜™šœžŸ]-[«»¡¿·¯§]]{4})";
  const icu::UnicodeString text = icu::UnicodeString::fromUTF8(icu::StringPiece(utf8));
  UErrorCode status = U_ZERO_ERROR;
  icu::RegexMatcher matcher(pattern, text, 0, status);
  if (matcher.find() == 0) return "";
  const icu::UnicodeString found = matcher.group(status);
  std::string shown;
  return found.length() == 1 ? "a control code" : quote(found.toUTF8String(shown));
}

bool has_many_non_characters(std::string_view utf8) {
  const icu::UnicodeString text = icu::UnicodeString::fromUTF8(icu::StringPiece(utf8));
  const auto is_odd = [](char16_t c) {
    return (U_GET_GC_MASK(c) & (U_GC_CC_MASK | U_GC_CN_MASK)) != 0 &&
           u"\t\n\f\r\x1A\x1B"sv.find(c) == std::u16string_view::npos;
  };
  return 100 * std::count_if(text.getBuffer(), text.getBuffer() + text.length(), is_odd) >
         text.length();
}

std::string as_utf8(std::string_view bytes) {
  const icu::StringPiece piece(bytes);
  UErrorCode status = U_ZERO_ERROR;
  u_strFromUTF8(nullptr, 0, nullptr, piece.data(), piece.size(), &status);  // It only checks them.
  if (status != U_INVALID_CHAR_FOUND) return std::string(bytes);
  // Windows-1252 lacks these five. Saved models have the names that such cells get as Latin-1.
  const bool is_1252 = bytes.find_first_of("\x81\x8D\x8F\x90\x9D") == std::string_view::npos;
  return Decoder(is_1252 ? "windows-1252" : "latin1").decode(bytes, true).value_or("");
}

// Not Unicode's full case folding, which would take "Maße" and "Masse" for one word.
std::string fold_case(std::string_view utf8) {
  std::string lower;
  icu::StringByteSink sink(&lower);
  UErrorCode status = U_ZERO_ERROR;
  icu::CaseMap::utf8ToLower("", 0, utf8, sink, nullptr, status);
  // An accent can be saved as part of its letter or after it, as macOS does.
  std::string composed;
  icu::StringByteSink composed_sink(&composed);
  icu::Normalizer2::getNFCInstance(status)->normalizeUTF8(0, lower, composed_sink, nullptr, status);
  return composed;
}

std::string_view trim(std::string_view text) {
  const auto is_plain = [](char c) { return c > ' ' && c < 0x7F; };
  for (std::size_t before = 0; !text.empty() && before != text.size();) {
    if (is_plain(text.front()) && is_plain(text.back())) break;
    before = text.size();
    for (const std::string_view space : {" "sv, "\t"sv, "\r"sv, "\n"sv, "\x1A"sv, "\u00A0"sv,
                                         "\u202F"sv, "\u200B"sv, "\uFEFF"sv}) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

}  // namespace lockstep::detail

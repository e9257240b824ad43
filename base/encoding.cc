#include "base/encoding.h"

#include <span>

#include <unicode/casemap.h>
#include <unicode/normalizer2.h>
#include <unicode/ucnv.h>
#include <unicode/ucsdet.h>
#include <unicode/unistr.h>
#include <unicode/ustring.h>

namespace lockstep::detail {

using namespace std::string_view_literals;

std::string wide_encoding_of(std::string_view start) {
  const icu::StringPiece head(start.substr(0, 64));
  UErrorCode status = U_ZERO_ERROR;
  const icu::LocalUCharsetDetectorPointer detector(ucsdet_open(&status));
  ucsdet_setText(detector.getAlias(), head.data(), head.size(), &status);
  int count = 0;
  const UCharsetMatch** const best_first = ucsdet_detectAll(detector.getAlias(), &count, &status);
  for (const UCharsetMatch* match : std::span(best_first, count)) {
    std::string name = ucsdet_getName(match, &status);
    // Any bytes at all may get a confidence of up to 25.
    if (ucsdet_getConfidence(match, &status) > 25 && name.starts_with("UTF-") && name != "UTF-8")
      return name;
  }
  return "";
}

Decoder::Decoder(const std::string& encoding) {
  if (encoding.empty()) return;
  UErrorCode status = U_ZERO_ERROR;
  converter_ = {ucnv_open(encoding.c_str(), &status), ucnv_close};
  ucnv_setToUCallBack(converter_.get(), UCNV_TO_U_CALLBACK_STOP, nullptr, nullptr, nullptr,
                      &status);
}

std::optional<std::string> Decoder::decode(std::string bytes, bool is_last) {
  if (!converter_) return bytes;
  std::u16string units((bytes.size() / 2) + 4, u'\0');
  char16_t* out = units.data();
  const char* in = bytes.data();
  UErrorCode status = U_ZERO_ERROR;
  ucnv_toUnicode(converter_.get(), &out, out + units.size(), &in, in + bytes.size(), nullptr,
                 static_cast<UBool>(is_last), &status);
  if (U_FAILURE(status) != 0) return std::nullopt;
  std::string text;
  return icu::UnicodeString(units.data(), static_cast<int>(out - units.data())).toUTF8String(text);
}

std::string as_utf8(std::string_view bytes) {
  const icu::StringPiece piece(bytes);
  UErrorCode status = U_ZERO_ERROR;
  u_strFromUTF8(nullptr, 0, nullptr, piece.data(), piece.size(), &status);  // It only checks them.
  if (status != U_INVALID_CHAR_FOUND) return std::string(bytes);
  // Windows-1252 lacks these five. Saved models have the names that such cells get as Latin-1.
  const bool is_1252 = bytes.find_first_of("\x81\x8D\x8F\x90\x9D") == std::string_view::npos;
  std::string text;
  return icu::UnicodeString(piece.data(), piece.size(), is_1252 ? "windows-1252" : "latin1")
      .toUTF8String(text);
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

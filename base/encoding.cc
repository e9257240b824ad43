#include "base/encoding.h"

#include <array>

#include <fmt/format.h>
#include <unicode/casemap.h>
#include <unicode/normalizer2.h>
#include <unicode/ucnv.h>
#include <unicode/unistr.h>
#include <unicode/ustring.h>

namespace lockstep::detail {

using namespace std::string_view_literals;

Decoder::Decoder(const std::string& encoding, std::uint64_t offset) : offset_(offset) {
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
  offset_ += in - bytes.begin();
  if (U_FAILURE(status) != 0) return std::nullopt;
  std::string text;
  return icu::UnicodeString(units.data(), static_cast<int>(out - units.data())).toUTF8String(text);
}

std::string Decoder::bad_byte() const {
  std::array<char, 32> bytes{};
  std::int8_t count = bytes.size();
  UErrorCode status = U_ZERO_ERROR;
  ucnv_getInvalidChars(converter_.get(), bytes.data(), &count, &status);
  return fmt::format("the byte 0x{:02X} at offset {}", static_cast<unsigned char>(bytes[0]),
                     offset_ - count);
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

#include "trainers/data/encoding.h"

#include <iconv.h>

#include <algorithm>
#include <cerrno>
#include <clocale>
#include <cwctype>

#include "comm/errors.h"

namespace lockstep::detail {
namespace {

using namespace std::string_view_literals;

bool is_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; });
}

iconv_t open_converter(const char* encoding) {
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<std::intptr_t>(converter) == -1)
    bad_input("this system cannot read {}; save the file as UTF-8", encoding);
  return converter;
}

/// The length of the well-formed character at the start of `text`, or 0.
std::size_t character_length(std::string_view text) {
  const auto byte = [&](std::size_t i) {
    return i < text.size() ? static_cast<unsigned char>(text[i]) : 0;
  };
  const int lead = byte(0);
  if (lead < 0x80) return 1;
  if (lead < 0xC2 || lead > 0xF4) return 0;
  const int least = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  const int most = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  const std::size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  for (std::size_t i = 2; i < length; ++i) {
    if ((byte(i) & 0xC0) != 0x80) return 0;
  }
  return byte(1) >= least && byte(1) <= most ? length : 0;
}

}  // namespace

Decoder::Decoder(const char* encoding) : converter_(open_converter(encoding), iconv_close) {}

std::optional<std::string> Decoder::decode(std::string_view bytes) {
  unfinished_ += bytes;
  std::string text(3 * unfinished_.size(), '\0');
  char* in = unfinished_.data();
  char* out = text.data();
  std::size_t in_left = unfinished_.size();
  std::size_t out_left = text.size();
  if (iconv(converter_.get(), &in, &in_left, &out, &out_left) == std::string::npos &&
      errno != EINVAL)
    return std::nullopt;
  unfinished_.erase(0, unfinished_.size() - in_left);
  text.resize(text.size() - out_left);
  return text;
}

const char* wide_encoding_of(std::string_view head) {
  if (head.starts_with("\xFF\xFE\0\0"sv)) return "UTF-32LE";
  if (head.starts_with("\0\0\xFE\xFF"sv)) return "UTF-32BE";
  if (head.starts_with("\xFF\xFE")) return "UTF-16LE";
  if (head.starts_with("\xFE\xFF")) return "UTF-16BE";
  // With no mark, by the zeros in its first Latin letters.
  if (head.size() < 4) return nullptr;
  if (head[0] != 0 && head[1] == 0 && head[2] != 0 && head[3] == 0) return "UTF-16LE";
  if (head[0] == 0 && head[1] != 0 && head[2] == 0 && head[3] != 0) return "UTF-16BE";
  return nullptr;
}

std::string as_utf8(std::string_view bytes) {
  for (std::size_t at = 0; at < bytes.size();) {
    const std::size_t length = character_length(bytes.substr(at));
    if (length == 0) {
      if (auto text = Decoder("CP1252").decode(bytes)) return *text;
      return Decoder("LATIN1").decode(bytes).value_or("");
    }
    at += length;
  }
  return std::string(bytes);
}

std::string fold_case(std::string_view utf8) {
  std::string folded(utf8);
  for (char& c : folded) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  if (is_ascii(folded)) return folded;
  // The alphabets with two cases are nearly all within two bytes.
  static const locale_t unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  for (std::size_t at = 0; unicode != nullptr && at + 1 < folded.size(); ++at) {
    if ((folded[at] & 0xE0) != 0xC0) continue;
    const wint_t lower = towlower_l(((folded[at] & 0x1F) << 6) | (folded[at + 1] & 0x3F), unicode);
    if (lower < 0x80 || lower >= 0x800) continue;
    folded[at] = static_cast<char>(0xC0 | (lower >> 6));
    folded[at + 1] = static_cast<char>(0x80 | (lower & 0x3F));
  }
  return folded;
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

std::string quote(std::string_view utf8) {
  std::size_t length = std::min<std::size_t>(utf8.size(), 60);
  while (length < utf8.size() && (utf8[length] & 0xC0) == 0x80) ++length;
  std::string shown(utf8.substr(0, length));
  std::ranges::replace_if(shown, [](unsigned char c) { return c < ' ' || c == 0x7F; }, '?');
  return "'" + shown + (length < utf8.size() ? "...'" : "'");
}

}  // namespace lockstep::detail

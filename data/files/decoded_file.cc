#include "data/files/decoded_file.h"

#include <algorithm>

#include "base/errors.h"

namespace lockstep::detail {
namespace {

/// What the detector sees, and what is decoded at a time.
constexpr std::size_t sample_bytes = 1 << 16;

/// A file that is refused as another encoding may be Windows-1252 all the same.
constexpr std::string_view if_western =
    ". If it really is Windows-1252, use: iconv -f WINDOWS-1252 -t UTF-8";

}  // namespace

std::string DecodedFile::read(std::size_t bytes) {
  std::string text;
  while (text.size() < bytes && !is_at_end_) {
    std::string piece = file_.read_string(sample_bytes);
    is_at_end_ = piece.size() < sample_bytes;
    if (!decoder_) {
      // Plain ASCII says nothing of the encoding, so the detector gets what follows it. It also
      // gets a little from before, in which the first characters of UTF-16 may lie.
      const auto other = std::ranges::find_if(piece, [](signed char c) { return c <= 0; });
      const std::size_t plain =
          other == piece.end() ? piece.size()
                               : std::max<std::ptrdiff_t>(other - piece.begin() - 1024, 0) / 4 * 4;
      text.append(piece, 0, plain);
      offset_ = plain_bytes_ += plain;
      if (other == piece.end()) continue;
      piece = piece.substr(plain) + file_.read_string(plain);
      is_at_end_ = piece.size() < sample_bytes;
    }
    text += decode(piece);
  }
  return text;
}

std::string DecodedFile::decode(std::string_view piece) {
  const bool is_first = !decoder_;
  if (is_first) {
    detected_ = detect_encoding(piece);
    decoder_.emplace(detected_.unicode.empty() ? "windows-1252" : detected_.unicode);
    if (Decoder utf8("UTF-8"); !utf8.decode(piece, is_at_end_)) not_utf8_ = describe_failure(utf8);
  }
  const bool is_wide = !detected_.unicode.empty() && detected_.unicode != "UTF-8";
  if (const std::size_t zero = piece.find('\0'); !is_wide && zero != std::string_view::npos)
    refuse_binary(fmt::format("it has a zero byte at offset {}", offset_ + zero));
  offset_ += piece.size();
  std::optional<std::string> text =
      options_.only_wide && !is_wide ? std::string(piece) : decoder_->decode(piece, is_at_end_);
  if (!text) {
    file_.refuse(fmt::format(
        "starts as {0}, but is damaged or cut short: {1} is no part of a character. Fetch it "
        "again, or drop such bytes with: iconv -c -f {0} -t UTF-8{2}",
        detected_.unicode, describe_failure(*decoder_), is_wide ? "" : if_western));
  }
  if (is_wide &&
      (text->find('\0') != std::string::npos || (is_first && has_many_non_characters(*text))))
    refuse_binary(fmt::format("as {} it has codes that are no characters", detected_.unicode));
  if (detected_.unicode.empty() && !options_.only_wide) {
    if (const std::string odd = not_western(*text); !odd.empty())
      refuse_encoding("it would have " + odd);
    if (options_.is_prose && !detected_.other.empty()) refuse_encoding("its words make no sense");
  }
  while (is_first && text->starts_with("\uFEFF")) text->erase(0, 3);
  return std::move(*text);
}

void DecodedFile::refuse_binary(std::string_view reason) const {
  file_.refuse(fmt::format("is not text: {}. {}", reason, options_.if_binary));
}

std::string DecodedFile::describe_failure(const Decoder& decoder) const {
  return fmt::format("the byte 0x{:02X} at offset {}",
                     static_cast<unsigned char>(decoder.bad_bytes()[0]),
                     plain_bytes_ + decoder.good_bytes());
}

void DecodedFile::refuse_encoding(std::string_view why_not_western) const {
  file_.refuse(fmt::format(
      "is not UTF-8, because of {}, and as Windows-1252 {}. Save all of it as UTF-8. {}. If it is "
      "UTF-8 with a few bad bytes, iconv -c -f UTF-8 drops them{}",
      not_utf8_, why_not_western,
      detected_.other.empty() || !options_.is_prose
          ? "If you know its encoding, use: iconv -f ENCODING -t UTF-8"
          : fmt::format("It may be {0}, for which use: iconv -f {0} -t UTF-8", detected_.other),
      if_western));
}

void DecodedFile::report(Warnings& warnings) const {
  if (!decoder_ || !detected_.unicode.empty() || options_.only_wide) return;
  warnings.push_back(
      fmt::format("{} is read as Windows-1252, since {} is not UTF-8", file_.name(), not_utf8_));
}

}  // namespace lockstep::detail

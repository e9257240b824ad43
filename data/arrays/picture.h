// One PNG or JPEG file as numbers. libpng, libjpeg-turbo and libexif parse it.
//
// Decoding and scaling use only integers, so that every host gets the same pixels.
#pragma once

#include <array>
#include <filesystem>

#include <lockstep/tensor/tensor.h>

#include "data/files/source.h"

namespace lockstep::detail {

class Picture {
 public:
  /// Red, green and blue, each from 0 to `white`.
  using Colour = std::array<std::uint64_t, 3>;
  static constexpr std::uint64_t white = 65535;

  /// Throws an Error of kind `input` that names the file.
  explicit Picture(const std::filesystem::path& path);

  /// These show the picture as a viewer does: upright, and on a white background.
  std::int64_t height() const { return stored_.shape()[is_on_its_side() ? 1 : 0]; }
  std::int64_t width() const { return stored_.shape()[is_on_its_side() ? 0 : 1]; }
  Colour at(std::int64_t row, std::int64_t column) const;

  /// Whether its values need more than a byte each.
  bool is_deep() const { return is_deep_; }

 private:
  /// Its value is the number of bytes of a pixel.
  enum class Layout : std::uint8_t { rgb = 3, inverted_cmyk = 4, rgba_16_bits = 8 };

  void decode_png(Source& file);
  void decode_jpeg(Source& file);
  std::uint8_t* allocate(const Source& file, std::int64_t height, std::int64_t width,
                         Layout layout);
  void read_exif(std::string_view bytes);
  bool is_on_its_side() const { return orientation_ >= 5; }

  Tensor stored_;  ///< [rows, columns, bytes of a pixel], as the file has them.
  const std::uint8_t* bytes_ = nullptr;
  Layout layout_ = Layout::rgb;
  int orientation_ = 1;  ///< As EXIF numbers them, from 1 to 8.
  bool is_deep_ = false;
};

}  // namespace lockstep::detail

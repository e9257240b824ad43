#include "data/arrays/picture.h"

#include <cstdio>  // jpeglib.h needs it first.

// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on
#include <libexif/exif-data.h>
#include <png.h>

#include <fmt/format.h>

namespace lockstep::detail {
namespace {

/// The libraries ask for an error handler that does not return. They keep a pointer to the Source.
[[noreturn]] void throw_damaged(void* file, std::string_view reason) {
  static_cast<Source*>(file)->refuse(
      fmt::format("cannot be decoded ({}). Fetch it again, or remove it", reason));
}

[[noreturn]] void on_jpeg_error(j_common_ptr jpeg) {
  std::array<char, JMSG_LENGTH_MAX> message{};
  jpeg->err->format_message(jpeg, message.data());
  throw_damaged(jpeg->client_data, message.data());
}

/// libjpeg only warns of a file that is cut short or damaged, and makes up the missing pixels.
void on_jpeg_message(j_common_ptr jpeg, int level) {
  const int code = jpeg->err->msg_code;
  const bool is_harmless = code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR ||
                           code == JWRN_ADOBE_XFORM || code == JWRN_NOT_SEQUENTIAL;
  if (level < 0 && !is_harmless) on_jpeg_error(jpeg);
}

void take_png_bytes(png_structp png, png_bytep out, std::size_t count) {
  auto* const file = static_cast<Source*>(png_get_io_ptr(png));
  if (file->read(out, count) < count) throw_damaged(file, "it is cut short");
}

struct PngReader {
  ~PngReader() { png_destroy_read_struct(&png, &info, nullptr); }

  png_structp png = png_create_read_struct(
      PNG_LIBPNG_VER_STRING, nullptr,
      [](png_structp reader, const char* why) { throw_damaged(png_get_io_ptr(reader), why); },
      [](png_structp, const char* /*warning*/) {});
  png_infop info = png_create_info_struct(png);
};

}  // namespace

Picture::Picture(const std::filesystem::path& path) {
  InputFile file(path, {FileFormat::png, FileFormat::jpeg});
  if (file.start().empty()) file.refuse("is empty. Fetch it again, or remove it");
  const FileFormat format = format_of(file.start());
  if (format == FileFormat::other) file.refuse("is not a PNG or JPEG picture; save it as one");
  format == FileFormat::png ? decode_png(file) : decode_jpeg(file);
}

std::uint8_t* Picture::allocate(const Source& file, std::int64_t height, std::int64_t width,
                                Layout layout) {
  // A progressive JPEG needs as much again as a PNG, inside libjpeg.
  if (const auto excess = too_large(height * width * 8)) {
    file.refuse(
        fmt::format("has {} x {} pixels, which take {}; make it smaller", height, width, *excess));
  }
  layout_ = layout;
  stored_ = Tensor::empty({height, width, static_cast<int>(layout)}, DType::uint8);
  bytes_ = stored_.data<std::uint8_t>();
  return stored_.data<std::uint8_t>();
}

void Picture::decode_png(Source& file) {
  const PngReader reader;
  const auto [png, info] = std::pair(reader.png, reader.info);
  png_set_read_fn(png, &file, take_png_bytes);
  png_read_info(png, info);
  png_set_expand_16(png);  // This also resolves a palette, and a colour that means "transparent".
  png_set_gray_to_rgb(png);
  png_set_add_alpha(png, white, PNG_FILLER_AFTER);
  std::vector<png_bytep> rows(png_get_image_height(png, info));
  const std::size_t width = png_get_image_width(png, info);
  std::uint8_t* const first =
      allocate(file, std::ssize(rows), static_cast<std::int64_t>(width), Layout::rgba_16_bits);
  for (std::size_t row = 0; row < rows.size(); ++row) rows[row] = first + (row * width * 8);
  png_read_image(png, rows.data());
  png_read_end(png, info);
  // A value of eight bits becomes one of sixteen by repeating its byte.
  for (std::size_t at = 0; at < rows.size() * width * 8 && !is_deep_; at += 2)
    is_deep_ = first[at] != first[at + 1];
  png_bytep exif = nullptr;
  if (png_uint_32 size = 0; png_get_eXIf_1(png, info, &size, &exif) != 0)
    read_exif(std::string("Exif\0\0", 6).append(exif, exif + size));
}

void Picture::decode_jpeg(Source& file) {
  const std::string bytes = file.read_all();
  jpeg_error_mgr errors{};
  jpeg_decompress_struct jpeg{};
  jpeg.client_data = &file;
  jpeg.err = jpeg_std_error(&errors);
  errors.error_exit = on_jpeg_error;
  errors.emit_message = on_jpeg_message;
  jpeg_create_decompress(&jpeg);
  const std::unique_ptr<jpeg_decompress_struct, void (*)(j_decompress_ptr)> destroyer(
      &jpeg, jpeg_destroy_decompress);
  jpeg_mem_src(&jpeg, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
  jpeg_save_markers(&jpeg, JPEG_APP0 + 1, 0xFFFF);
  jpeg_read_header(&jpeg, TRUE);
  for (const auto* marker = jpeg.marker_list; marker != nullptr; marker = marker->next)
    read_exif({reinterpret_cast<const char*>(marker->data), marker->data_length});
  const bool is_cmyk = jpeg.out_color_space == JCS_CMYK;
  if (!is_cmyk) jpeg.out_color_space = JCS_RGB;
  jpeg.dct_method = JDCT_ISLOW;  // The one that gives the same bits on every processor.
  std::uint8_t* row = allocate(file, jpeg.image_height, jpeg.image_width,
                               is_cmyk ? Layout::inverted_cmyk : Layout::rgb);
  jpeg_start_decompress(&jpeg);
  for (; jpeg.output_scanline < jpeg.output_height; row += stored_.shape().without(0).elements())
    jpeg_read_scanlines(&jpeg, &row, 1);
}

void Picture::read_exif(std::string_view bytes) {
  const std::unique_ptr<ExifData, void (*)(ExifData*)> exif(
      exif_data_new_from_data(reinterpret_cast<const unsigned char*>(bytes.data()),
                              static_cast<unsigned>(bytes.size())),
      exif_data_unref);
  const ExifEntry* const entry =
      exif ? exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return;
  const int orientation = exif_get_short(entry->data, exif_data_get_byte_order(exif.get()));
  if (orientation >= 1 && orientation <= 8) orientation_ = orientation;
}

Picture::Colour Picture::at(std::int64_t row, std::int64_t column) const {
  const std::int64_t* const lengths = stored_.shape().begin();
  const int turn = orientation_;
  if (is_on_its_side()) std::swap(row, column);
  if (turn == 3 || turn == 4 || turn == 6 || turn == 7) row = lengths[0] - 1 - row;
  if (turn == 2 || turn == 3 || turn == 7 || turn == 8) column = lengths[1] - 1 - column;
  const std::uint8_t* const pixel = bytes_ + (((row * lengths[1]) + column) * lengths[2]);
  const auto wide = [&](std::size_t i) -> std::uint64_t {
    return (pixel[2 * i] << 8) | pixel[(2 * i) + 1];
  };
  Colour colour{};
  for (std::size_t i = 0; i < 3; ++i) {
    colour[i] = layout_ == Layout::rgb             ? white * pixel[i] / 255
                : layout_ == Layout::inverted_cmyk ? white * pixel[i] * pixel[3] / 255 / 255
                                                   : white - ((white - wide(i)) * wide(3) / white);
  }
  return colour;
}

}  // namespace lockstep::detail

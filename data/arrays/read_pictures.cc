#include <algorithm>

#include <lockstep/tensor/ops.h>

#include "base/errors.h"
#include "data/arrays/picture.h"
#include "data/arrays/pictures.h"

namespace lockstep::detail {
namespace {

/// A side of `from` pixels is scaled to `to`. This calls `visit` with each old pixel that the new
/// pixel `index` covers, and with how much of it. Those weights add up to `from`.
template <class Visit>
void for_each_covered(std::int64_t index, std::int64_t from, std::int64_t to, Visit visit) {
  const std::int64_t begin = index * from;
  const std::int64_t end = begin + from;
  for (std::int64_t old = begin / to; old * to < end; ++old)
    visit(old, std::min(end, (old + 1) * to) - std::max(begin, old * to));
}

/// The colours of the area that a new pixel covers, added up with weights whose sum is the number
/// of old pixels.
Picture::Colour sum_of_area(const Picture& picture, const Shape& size, std::int64_t row,
                            std::int64_t column) {
  Picture::Colour sum{};
  for_each_covered(row, picture.height(), size[0], [&](std::int64_t y, std::int64_t high) {
    for_each_covered(column, picture.width(), size[1], [&](std::int64_t x, std::int64_t wide) {
      const Picture::Colour colour = picture.at(y, x);
      for (int i = 0; i < 3; ++i) sum[i] += colour[i] * high * wide;
    });
  });
  return sum;
}

/// Returns [height, width, 1] if the result is grey, and else [height, width, 3]. The values are
/// bytes, or for a deep picture floats with the same range.
Tensor scaled(const Picture& picture, const Shape& size, bool makes_grey) {
  const std::uint64_t levels = picture.is_deep() ? 257 : 1;  // From one whole number to the next.
  const std::uint64_t step = picture.height() * picture.width() * (257 / levels);
  Tensor pixels = Tensor::empty({size[0], size[1], 3});
  float* out = pixels.data();
  bool is_grey = true;
  for (std::int64_t row = 0; row < size[0]; ++row) {
    for (std::int64_t column = 0; column < size[1]; ++column, out += 3) {
      Picture::Colour sum = sum_of_area(picture, size, row, column);
      // The weights of JPEG's own brightness.
      if (makes_grey) sum.fill(((299 * sum[0]) + (587 * sum[1]) + (114 * sum[2])) / 1000);
      for (int i = 0; i < 3; ++i) {
        const std::uint64_t rounded = (sum[i] + (step / 2)) / step;
        out[i] = static_cast<float>(rounded) / static_cast<float>(levels);
      }
      is_grey = is_grey && out[0] == out[1] && out[1] == out[2];
    }
  }
  return cast(pixels.slice(2, 0, is_grey ? 1 : 3),
              picture.is_deep() ? DType::float32 : DType::uint8);
}

}  // namespace

Array read_pictures(const std::string& name, const Paths& files, const Shape& wanted) {
  const std::int64_t count = std::ssize(files);
  Shape size = wanted;
  std::int64_t channels = wanted.axes() == 3 ? wanted[2] : 1;
  if (channels != 1 && channels != 3)
    bad_input("the model takes {} channels, but the pictures of {} have 1 or 3", channels, name);
  DType dtype = DType::uint8;
  const auto check_memory = [&] {
    // `scaled` takes 12 bytes for each pixel of one picture.
    const std::uint64_t depth = std::max<std::uint64_t>(count * channels * size_of(dtype), 12);
    std::uint64_t bytes = 0;
    if (__builtin_mul_overflow(size[0] * size[1], depth, &bytes)) bytes = UINT64_MAX;
    if (const auto excess = too_large(bytes)) {
      bad_input(
          "{} has {} pictures, which at {} x {} take {}; pass a smaller DataRequest::image_size",
          name, count, size[0], size[1], *excess);
    }
  };
  std::vector<Tensor> all;
  for (const std::filesystem::path& file : files) {
    const Picture picture(file);
    const Shape own{picture.height(), picture.width()};
    if (size.axes() == 0) size = own;
    if (wanted.axes() == 0 && own != size) {
      bad_input(
          "{} is {} x {} pixels, but {} is {} x {}. To scale all pictures to one size, pass it, as "
          "in DataRequest::image_size = 64",
          files.front().string(), size[0], size[1], file.string(), own[0], own[1]);
    }
    if (picture.is_deep()) dtype = DType::float32;
    check_memory();
    all.push_back(scaled(picture, size, wanted.axes() == 3 && channels == 1));
    channels = std::max(channels, all.back().shape()[2]);
  }
  check_memory();
  const Shape shape{count, size[0], size[1], channels};
  const Shape image = shape.without(0);
  Array x{name, {shape.begin(), shape.end()}, Tensor::empty({count, image.elements()}, dtype)};
  for (std::int64_t i = 0; i < count; ++i)
    copy(all[i].view().broadcast_to(image), x.values.reshape(shape).select(0, i));
  return x;
}

}  // namespace lockstep::detail

#include <jpeglib.h>
#include <png.h>

#include <cstdio>  // jpeglib.h needs it first.
#include <numeric>

#include <fmt/format.h>

#include "data/read_data.h"
#include "tests/support/values.h"
#include "tests/trainers/model_data.h"
#include "tests/trainers/program.h"

namespace lockstep::testing {
namespace {

using Bytes = std::vector<std::uint8_t>;

/// EXIF data, in which the only tag is the orientation.
Bytes exif_of(std::uint8_t orientation) {
  return {'I', 'I', 42, 0, 8, 0,           0, 0, 1, 0, 0x12, 1, 3,
          0,   1,   0,  0, 0, orientation, 0, 0, 0, 0, 0,    0, 0};
}

struct PngOptions {
  int type = PNG_COLOR_TYPE_GRAY;
  int bits = 8;
  int interlace = PNG_INTERLACE_NONE;
  std::uint8_t orientation = 1;
};

/// Its palette, if it has one, is red and then blue.
std::string png_of(int height, int width, Bytes bytes, const PngOptions& options = {}) {
  std::string file;
  png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, nullptr, nullptr, nullptr);
  png_infop info = png_create_info_struct(png);
  const auto append = [](png_structp writer, png_bytep data, std::size_t count) {
    static_cast<std::string*>(png_get_io_ptr(writer))->append(data, data + count);
  };
  png_set_write_fn(png, &file, append, [](png_structp) {});
  png_set_IHDR(png, info, width, height, options.bits, options.type, options.interlace, 0, 0);
  const std::array<png_color, 2> palette{{{255, 0, 0}, {0, 0, 255}}};
  if (options.type == PNG_COLOR_TYPE_PALETTE) png_set_PLTE(png, info, palette.data(), 2);
  Bytes exif = exif_of(options.orientation);
  png_set_eXIf_1(png, info, static_cast<unsigned>(exif.size()), exif.data());
  std::vector<png_bytep> rows(height);
  for (int row = 0; row < height; ++row) rows[row] = &bytes[row * bytes.size() / height];
  png_set_rows(png, info, rows.data());
  png_write_png(png, info, PNG_TRANSFORM_IDENTITY, nullptr);
  png_destroy_write_struct(&png, &info);
  return file;
}

/// Of grey, RGB or CMYK pixels, by how many bytes there are.
std::string jpeg_of(int height, int width, Bytes bytes, std::uint8_t orientation = 1) {
  jpeg_error_mgr errors{};
  jpeg_compress_struct jpeg{};
  jpeg.err = jpeg_std_error(&errors);
  jpeg_create_compress(&jpeg);
  Bytes file(1 << 16);
  unsigned char* start = file.data();
  std::size_t size = file.size();
  jpeg_mem_dest(&jpeg, &start, &size);
  jpeg.image_height = height;
  jpeg.image_width = width;
  const int channels = jpeg.input_components = static_cast<int>(bytes.size()) / height / width;
  jpeg.in_color_space = channels == 1 ? JCS_GRAYSCALE : channels == 3 ? JCS_RGB : JCS_CMYK;
  jpeg_set_defaults(&jpeg);
  jpeg_set_quality(&jpeg, 100, TRUE);
  jpeg_start_compress(&jpeg, TRUE);
  Bytes exif = exif_of(orientation);
  exif.insert(exif.begin(), {'E', 'x', 'i', 'f', 0, 0});
  jpeg_write_marker(&jpeg, JPEG_APP0 + 1, exif.data(), static_cast<unsigned>(exif.size()));
  for (std::size_t at = 0; at < bytes.size(); at += bytes.size() / height) {
    std::uint8_t* row = &bytes[at];
    jpeg_write_scanlines(&jpeg, &row, 1);
  }
  jpeg_finish_compress(&jpeg);
  jpeg_destroy_compress(&jpeg);
  return {start, start + size};
}

class Pictures : public WithModelData {
 protected:
  auto pixels(const std::string& file, DataRequest request = {}) const {
    request.path = write("picture", file);
    return values_of(detail::read_sample_inputs(request).test.inputs);
  }

  /// Two small pictures for each class.
  void write_classes(const std::string& folder, std::initializer_list<const char*> classes) const {
    for (const char* name : classes) {
      for (const std::uint8_t i : Bytes{1, 2})
        write(fmt::format("{}/{}/{}.png", folder, name, i), png_of(1, 2, {i, 200}));
    }
  }

  ::testing::AssertionResult is_refused(const std::string& name,
                                        const std::vector<std::string>& phrases) const {
    return is_error(error_from([&] { read_data({.path = path(name)}); }), ErrorKind::input,
                    phrases);
  }
};

TEST_F(Pictures, EveryKindOfPngGivesWhatAViewerShows) {
  for (const std::string& file : {png_of(1, 2, {0, 255}), png_of(1, 2, {0x40}, {.bits = 1}),
                                  png_of(1, 2, {0, 0, 255, 255}, {.bits = 16}),
                                  png_of(1, 2, {0, 255}, {.interlace = PNG_INTERLACE_ADAM7}),
                                  png_of(1, 2, {0, 0, 0, 255, 255, 255}, {PNG_COLOR_TYPE_RGB}),
                                  png_of(1, 2, {0, 255, 0, 0}, {PNG_COLOR_TYPE_GRAY_ALPHA})})
    EXPECT_THAT(pixels(file), ElementsAre(0, 255));
  EXPECT_THAT(pixels(png_of(1, 2, {1, 0}, {PNG_COLOR_TYPE_PALETTE})),
              ElementsAre(0, 0, 255, 255, 0, 0));
  EXPECT_THAT(pixels(png_of(1, 1, {255, 0, 0, 51}, {PNG_COLOR_TYPE_RGBA})),
              ElementsAre(255, 204, 204));
  EXPECT_THAT(pixels(png_of(1, 2, {15, 0, 15, 1}, {.bits = 16})),
              near({3840 / 65535.0, 3841 / 65535.0}, 1e-7));
}

TEST_F(Pictures, AJpegMayBeGreyOrRgbOrCmyk) {
  EXPECT_THAT(pixels(jpeg_of(1, 1, {77})), ElementsAre(77));
  EXPECT_THAT(pixels(jpeg_of(1, 1, {200, 100, 50})), near({200, 100, 50}, 1));
  EXPECT_THAT(pixels(jpeg_of(1, 1, {255, 100, 0, 51})), ElementsAre(51, 20, 0));
}

TEST_F(Pictures, TheyAreTurnedUpright) {
  const std::vector<Bytes> stored{{1, 2, 3, 4, 5, 6}, {3, 2, 1, 6, 5, 4}, {6, 5, 4, 3, 2, 1},
                                  {4, 5, 6, 1, 2, 3}, {1, 4, 2, 5, 3, 6}, {3, 6, 2, 5, 1, 4},
                                  {6, 3, 5, 2, 4, 1}, {4, 1, 5, 2, 6, 3}};
  for (std::uint8_t turn = 1; turn <= 8; ++turn) {
    const int height = turn < 5 ? 2 : 3;
    EXPECT_THAT(pixels(png_of(height, 6 / height, stored[turn - 1], {.orientation = turn})),
                ElementsAre(1, 2, 3, 4, 5, 6));
  }
  EXPECT_THAT(pixels(jpeg_of(2, 1, {0, 200}, 6)), near({200, 0}, 1));
}

TEST_F(Pictures, TheyGetTheSizeAndTheChannelsThatAreWanted) {
  EXPECT_THAT(pixels(png_of(2, 3, {0, 30, 90, 60, 90, 150}), {.image_size = {{1, 2}}}),
              ElementsAre(40, 100));
  EXPECT_THAT(pixels(png_of(1, 2, {0, 100}), {.image_size = {{1, 3}}}), ElementsAre(0, 50, 100));
  const auto model = [](const Shape& sample) {
    return DataRequest{
        .preprocessing = {{.inputs = sample.elements(), .scalings = {{0, 255}}, .sample = sample}}};
  };
  const std::string blue_and_red = png_of(1, 2, {1, 0}, {PNG_COLOR_TYPE_PALETTE});
  EXPECT_THAT(pixels(blue_and_red, model({1, 2})), ElementsAre(29, 76));
  EXPECT_THAT(pixels(png_of(1, 1, {9}), model({1, 1, 3})), ElementsAre(9, 9, 9));
  EXPECT_THAT(pixels(blue_and_red, model({3, 2, 2})),
              ElementsAre(0, 255, 0, 255, 0, 0, 0, 0, 255, 0, 255, 0));
}

TEST_F(Pictures, ATinyOneIsNotTakenToHaveItsChannelsFirst) {
  for (const auto& [height, width] : {std::pair(3, 2), {2, 5}, {5, 3}, {1, 3}, {1, 5}}) {
    const std::string folder = fmt::format("{}x{}", height, width);
    Bytes colours(std::size_t{3} * height * width);
    std::iota(colours.begin(), colours.end(), 0);
    const std::string picture = png_of(height, width, colours, {PNG_COLOR_TYPE_RGB});
    for (const char* name : {"a/1.png", "a/2.png", "b/1.png", "b/2.png"})
      write(folder + "/" + name, picture);
    for (const bool as_images : {true, false}) {
      const Preprocessing how =
          read_data({.path = path(folder), .as_images = as_images}).preprocessing;
      EXPECT_EQ(as_images ? how.image : how.sample, Shape({height, width, 3}));
      EXPECT_THAT(pixels(picture, {.preprocessing = how}), ::testing::ElementsAreArray(colours));
      if (height != 2) continue;
      Bytes planes;
      for (std::size_t i = 0; i < 30; ++i) planes.push_back(colours[(i % 10 * 3) + (i / 10)]);
      EXPECT_THAT(pixels(npy("|u1", "1, 3, 2, 5", bytes_of(planes)), {.preprocessing = how}),
                  ::testing::ElementsAreArray(colours));
    }
  }
}

TEST_F(Pictures, AFileThatIsCutOffOrHugeIsRefusedByName) {
  const Tensor noise = made_up_images(1, 8, 1);
  const Bytes bytes(noise.data<std::uint8_t>(), noise.data<std::uint8_t>() + 64);
  for (const std::string& file : {png_of(8, 8, bytes), jpeg_of(8, 8, bytes)}) {
    for (std::size_t size = 0; size < file.size() - 2; size += 3) {
      EXPECT_TRUE(
          is_error(error_from([&] { read_inputs({.path = write("a.jpg", file.substr(0, size))}); }),
                   ErrorKind::input, {"a.jpg"}))
          << size;
    }
  }
  std::string huge = png_of(1, 1, {0});
  huge.replace(16, 8, std::string("\0\x0F\0\0\0\x0F\0\0", 8));
  const auto checksum =
      htobe32(static_cast<std::uint32_t>(crc32(0, reinterpret_cast<const Bytef*>(&huge[12]), 17)));
  huge.replace(29, 4, bytes_of<std::uint32_t>({checksum}));
  write("huge.png", huge);
  EXPECT_TRUE(is_refused("huge.png", {"huge.png", "983040 x 983040"}));
}

TEST_F(Pictures, FoldersAreClassesOrSplits) {
  write_classes("vehicles", {"car", "train", ".thumbnails"});
  write_classes("vehicles/train", {"steam", "diesel"});
  write("vehicles/car/more/A.JPG", jpeg_of(1, 2, {1, 2}));
  for (const char* litter : {".DS_Store", "car/Thumbs.db", "car/._1.png", "lost+found/#12",
                             "$RECYCLE.BIN/0.png", "System Volume Information/WPSettings.dat"})
    write(std::string("vehicles/") + litter, "x");
  const PreparedData vehicles = read_data({.path = path("vehicles") + "/"});
  EXPECT_THAT(vehicles.preprocessing.labels, ElementsAre("car", "train"));
  EXPECT_EQ(vehicles.train.size() + vehicles.test.size(), 9);
  EXPECT_TRUE(vehicles.warnings.empty());

  write_classes("pets/Train", {"cat", "dog", "eel"});
  write_classes("pets/val", {"dog", "eel"});
  write("pets/test/1.png", png_of(1, 2, {1, 2}));
  const detail::Data pets = detail::read_samples({.path = path("pets")});
  EXPECT_THAT(values_of(pets.train.targets), ElementsAre(0, 0, 1, 1, 2, 2));
  EXPECT_THAT(values_of(pets.test.targets), ElementsAre(1, 1, 2, 2));
  EXPECT_TRUE(says(pets.warnings.at(0), {"pets/test is not used"}));

  for (const std::string split : {"dev", "eval"}) {
    write_classes(split + "/train", {"cat", "dog"});
    write_classes(fmt::format("{0}/{0}", split), {"cat", "dog"});
    const PreparedData data = read_data({.path = path(split)});
    EXPECT_THAT(data.preprocessing.labels, ElementsAre("cat", "dog"));
    EXPECT_EQ(data.test.size(), 4);
  }
}

TEST_F(Pictures, FoldersThatCannotBeUsedAreRefused) {
  write_classes("flat", {"train", "test"});
  EXPECT_TRUE(is_refused("flat", {"flat/train", "no classes"}));
  write_classes("download/pets", {"cat", "dog"});
  EXPECT_TRUE(is_refused("download", {"give that folder", "download/pets"}));
  write_classes("archive/pets/train", {"cat", "dog"});
  write_classes("archive/pets/test", {"cat", "dog"});
  EXPECT_TRUE(is_refused("archive", {"give that folder", "archive/pets"}));
  write_classes("zeros", {"01", "1", "2"});
  EXPECT_TRUE(is_refused("zeros", {"zeros/01 and", "one class"}));
  write_classes("case", {"Cat", "cat", "dog"});
  EXPECT_TRUE(is_refused("case", {"case/Cat and", "one class"}));
  write_classes("tests", {"test2017", "val2017"});
  EXPECT_TRUE(is_refused("tests", {"named like splits"}));
  for (const auto& [name, bytes, phrase] :
       {std::tuple("a/3.png", png_of(2, 1, {1, 2}), "DataRequest::image_size"),
        {"a/3.bmp", "BM", "not a PNG or JPEG"},
        {"loose.png", png_of(1, 2, {1, 2}), "has no class"}}) {
    write_classes("set", {"a", "b"});
    const std::string file = write(std::string("set/") + name, bytes);
    EXPECT_TRUE(is_refused("set", {file, phrase}));
    std::filesystem::remove(file);
  }
}

TEST_F(Pictures, TheyTrainAsTheirArrayDoesAndPredictionsNameTheirFiles) {
  const Tensor images = made_up_images(4, 8, 3);
  for (std::int64_t i = 0; i < 4; ++i) {
    const std::uint8_t* const first = images.data<std::uint8_t>() + (i * 192);
    write(fmt::format("photos/{}/a,b.png", i),
          png_of(8, 8, {first, first + 192}, {PNG_COLOR_TYPE_RGB}));
  }
  const auto task = [](const std::string& data) {
    return fmt::format("--model cnn --task classification --epochs 30 --data {0} --test-data {0}",
                       data);
  };
  EXPECT_EQ(result_of(task(path("photos")) + " --world-size 2 --out " + path("run")).at("digest"),
            result_of(task(write_images("array", images)) + " --world-size 1").at("digest"));
  const std::string init = "--init " + path("run");
  EXPECT_EQ(result_of(init + " --evaluate " + path("photos")).at("test_accuracy"), 1);
  const std::vector<std::string> lines =
      lines_of(trainer(init + " --predict " + path("photos")).out);
  ASSERT_EQ(lines.size(), 5);
  EXPECT_EQ(lines[0], "file,label,probability");
  EXPECT_THAT(lines[3], HasSubstr("photos/2/a,b.png\",2,"));
  EXPECT_EQ(lines_of(trainer(init + " --predict " + path("photos/2/a,b.png")).out).at(1), lines[3]);
  EXPECT_TRUE(is_refusal(trainer(init + " --image-size 9 --predict " + path("photos")),
                         {"8 x 8", "--image-size"}));
}

}  // namespace
}  // namespace lockstep::testing

// Samples that come in another shape than the model's, and images that come as tables.
#include <fmt/format.h>

#include <lockstep/data/read.h>

#include "tests/trainers/model_data.h"
#include "tests/trainers/program.h"

namespace lockstep::testing {
namespace {

class Shapes : public WithModelData {
 protected:
  /// Returns the model's folder.
  std::string train(const std::string& name, const ConstView& images,
                    const std::string& flags = "") const {
    result_of(fmt::format("--world-size 1 --steps 3 --data {} --out {}-run {}",
                          write_images(name, images), path(name), flags));
    return path(name) + "-run";
  }

  ProgramResult predict(const std::string& model, const ConstView& images) const {
    return trainer("--init " + model + " --predict " + write_images("new", images));
  }

  /// A header, and a row for each image, with its label first.
  static std::string as_table(const Tensor& images) {
    const std::int64_t pixels = images.shape().without(0).elements();
    std::string table = "label";
    for (std::int64_t i = 0; i < pixels; ++i) table += fmt::format(",pixel{}", i);
    for (std::int64_t i = 0; i < images.elements(); ++i) {
      if (i % pixels == 0) table += fmt::format("\n{}", i / pixels % 4);
      table += fmt::format(",{}", images.data<std::uint8_t>()[i]);
    }
    return table;
  }

  const Tensor last = made_up_images(40, 6, 3);
  const ConstView first = last.transpose(1, 3).transpose(2, 3);
  const Tensor grey = made_up_images(40, 8, 1);
};

TEST_F(Shapes, APerceptronTakesChannelsAtEitherEndAndRefusesOtherShapes) {
  for (const std::string& model : {train("last", last), train("first", first)}) {
    const std::string expected = predict(model, last).out;
    EXPECT_EQ(lines_of(expected).size(), 41);
    EXPECT_EQ(predict(model, first).out, expected);
    EXPECT_TRUE(is_refusal(predict(model, last.transpose(2, 3)), {"but 6 x 3 x 6 in"}));
    EXPECT_TRUE(is_refusal(predict(model, last.reshape({40, 108})), {"but 108 in"}));
  }
}

TEST_F(Shapes, AGreyImageMayBeFlatButNotOnItsSide) {
  const std::string model = train("wide", grey.reshape({40, 4, 16}));
  const std::string expected = predict(model, grey.reshape({40, 4, 16, 1})).out;
  EXPECT_EQ(lines_of(expected).size(), 41);
  EXPECT_EQ(predict(model, grey.reshape({40, 64})).out, expected);
  EXPECT_TRUE(is_refusal(predict(model, grey.reshape({40, 16, 4})), {"4 x 16", "but 16 x 4"}));
}

TEST_F(Shapes, AModelThatDoesNotKnowItsShapeTakesAnyWithEnoughValues) {
  Preprocessing how = read_data({.path = write_images("last", last)}).preprocessing;
  how = Preprocessing::from_json(replaced(how.to_json(), R"("sample":[6,6,3],)", ""));
  EXPECT_EQ(
      read_inputs({.path = write_images("flat", last.reshape({40, 108})), .preprocessing = how})
          .samples.size(),
      40);
}

TEST_F(Shapes, ChannelsThatCouldBeAtEitherEndNeedTheImagesSize) {
  DataRequest request{.path = write_images("odd", last.reshape({40, 3, 12, 3})), .as_images = true};
  EXPECT_TRUE(is_error(error_from([&] { read_data(request); }), ErrorKind::input,
                       {"3 x 12 x 3", "first or last", "DataRequest::image_size"}));
  for (const auto& [height, width] : {std::pair(3, 12), {12, 3}}) {
    request.image_size = {height, width};
    EXPECT_EQ(read_data(request).preprocessing.image, (Shape{height, width, 3}));
  }
  request.image_size = {6, 6};
  EXPECT_TRUE(
      is_error(error_from([&] { read_data(request); }), ErrorKind::input, {"only pictures"}));
  // Older releases took them as last.
  EXPECT_EQ(read_data({.path = request.path, .as_images = true, .resumed = Preprocessing{}})
                .preprocessing.image,
            (Shape{3, 12, 3}));
}

TEST_F(Shapes, PixelsInAnotherRangeAreRefused) {
  const Preprocessing of_bytes = read_data({.path = write_images("bytes", grey)}).preprocessing;
  const std::string fractions =
      write("x.npy", npy("<f4", "1, 64", bytes_of(std::vector(64, 0.5F))));
  EXPECT_TRUE(
      is_error(error_from([&] { read_inputs({.path = fractions, .preprocessing = of_bytes}); }),
               ErrorKind::input, {"reach 0.5", "reach 255"}));
  Preprocessing of_fractions = of_bytes;
  of_fractions.scalings = {{}};
  EXPECT_TRUE(is_error(
      error_from([&] { read_inputs({.path = path("bytes"), .preprocessing = of_fractions}); }),
      ErrorKind::input, {"reach 255", "as they are"}));
}

TEST_F(Shapes, PixelColumnsTrainACnnAsTheirArrayDoes) {
  const std::string table = write("pixels.csv", as_table(grey));
  const std::string task = "--model cnn --world-size 1 --steps 3 --data ";
  EXPECT_EQ(result_of(task + table + " --target 1 --out " + path("run")).at("digest"),
            result_of(task + write_images("square", grey)).at("digest"));
  EXPECT_EQ(result_of(task + table + " --image-size 4,16").at("digest"),
            result_of(task + write_images("wide", grey.reshape({40, 4, 16}))).at("digest"));
  const std::string predictions = trainer("--init " + path("run") + " --predict " + table).out;
  EXPECT_EQ(lines_of(predictions).size(), 41);
  EXPECT_EQ(predict(path("run"), grey).out, predictions);
  EXPECT_TRUE(is_refusal(trainer(task + table + " --ignore pixel3"), {"63 input", "--image-size"}));

  const std::string again = task + table + " --init " + path("run");
  EXPECT_EQ(trainer(again + " --target Label --task classification").status, 0);
  for (const std::string flag : {"--target", "--ignore", "--categorical"})
    EXPECT_TRUE(is_refusal(trainer(fmt::format("{} {} -1", again, flag)), {flag + " contradicts"}));
  EXPECT_TRUE(is_refusal(trainer(again + " --task regression"), {"--task contradicts"}));
}

TEST_F(Shapes, PixelColumnsOutOfOrderAreRefused) {
  const std::string table = write("a.csv", "p1,p10,p2,p3,label\n1,2,3,4,a\n4,3,2,1,b\n");
  EXPECT_TRUE(is_error(error_from([&] { read_data({.path = table, .as_images = true}); }),
                       ErrorKind::input, {"'p10' before 'p2'"}));
}

}  // namespace
}  // namespace lockstep::testing

#include <filesystem>

#include <lockstep/data/read.h>

#include "tests/support/values.h"
#include "tests/trainers/files.h"

namespace lockstep::testing {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

std::string idx(const std::vector<std::uint32_t>& lengths, const std::string& body,
                char type = 0x08) {
  std::string bytes{0, 0, type, static_cast<char>(lengths.size())};
  for (const std::uint32_t length : lengths) {
    for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(length >> shift);
  }
  return bytes + body;
}

class IdxFolder : public WithFiles {
 protected:
  static constexpr const char* train_images = "train-images-idx3-ubyte";
  static constexpr const char* train_labels = "train-labels-idx1-ubyte";
  static constexpr const char* test_images = "t10k-images-idx3-ubyte";
  static constexpr const char* test_labels = "t10k-labels-idx1-ubyte";

  IdxFolder() {
    write(train_images, idx({3, 1, 2}, "\x00\xFF\x33\x66\x99\xCC"s));
    write(train_labels, idx({3}, "\x02\x00\x01"s));
    write(test_images, idx({1, 1, 2}, "\xFF\x00"s));
    write(test_labels, idx({1}, "\x01"s));
  }

  PreparedData read() const { return read_data({.path = path(), .classifies = true}); }

  void expect_the_usual_data() const {
    const PreparedData data = read();
    EXPECT_EQ(data.preprocessing.outputs, 3);
    EXPECT_EQ(data.test.size(), 1);
    ASSERT_EQ(data.train.size(), 3);
    Tensor inputs = Tensor::empty({3, 2});
    Tensor targets = Tensor::empty({3}, DType::int64);
    data.train.fetch(std::vector<std::int64_t>{0, 1, 2}, inputs, targets);
    EXPECT_THAT(values_of(inputs), near({0, 1, 0.2, 0.4, 0.6, 0.8}, 1e-7));
    EXPECT_THAT(values_of(targets), ElementsAre(2, 0, 1));
  }

  ::testing::AssertionResult is_refused(const Phrases& phrases) const {
    return is_error(error_from([&] { read(); }), ErrorKind::input, phrases);
  }

  /// Whether the folder is refused, naming the file, with `bytes` in place of that file.
  ::testing::AssertionResult refuses_as(const std::string& name, const std::string& bytes,
                                        const std::string& reason) const {
    const std::string original = read_file(path(name));
    write(name, bytes);
    auto result = is_refused({name, reason});
    write(name, original);
    return result;
  }
};

TEST_F(IdxFolder, ScalesImagesToTheUnitInterval) { expect_the_usual_data(); }

TEST_F(IdxFolder, ReadsGzipWhateverTheNameSays) {
  write(train_images, gzipped(read_file(path(train_images))));
  fs::rename(path(train_labels), path(train_labels + ".gz"s));
  write(test_images + ".gz"s, gzipped(read_file(path(test_images))));  // Beside the plain one.
  expect_the_usual_data();
}

TEST_F(IdxFolder, FindsFilesUnderTheirOtherCommonNames) {
  fs::rename(path(train_images), path("train-images.idx3-ubyte"));
  fs::create_directory(path(train_images));
  fs::rename(path(test_labels), path("Test-Labels-idx1-int"));
  write("._"s + train_labels, "a resource fork");
  write("train-images.txt", "warnings");
  write(train_labels + ".md5"s, "a checksum");
  expect_the_usual_data();
}

TEST_F(IdxFolder, APrefixIsNotMistakenForASplit) {
  for (const char* name : {train_images, train_labels, test_images, test_labels})
    fs::rename(path(name), path("latest-pretrain-"s + name));
  expect_the_usual_data();
  fs::remove(path("latest-pretrain-"s + test_images));
  EXPECT_TRUE(is_refused({"no test inputs"}));
}

TEST_F(IdxFolder, ReadsWideElementsAsBigEndian) {
  write(train_labels, idx({3}, "\0\0\0\x02\0\0\0\0\0\0\0\x01"s, 0x0C));
  expect_the_usual_data();
}

TEST_F(IdxFolder, LabelsNeedNotStartAtZero) {
  write(train_labels, idx({3}, "\x1A\x01\x05"));
  write(test_labels, idx({1}, "\x05"));
  expect_the_usual_data();
}

TEST_F(IdxFolder, NamesWhatIsMissingOrAmbiguous) {
  const auto refusal = [](const fs::path& folder) {
    return error_from([&] { read_data({.path = folder, .classifies = true}); });
  };
  EXPECT_TRUE(is_error(refusal(path("nowhere")), ErrorKind::input, {"nowhere", "No such file"}));
  EXPECT_TRUE(
      is_error(refusal(path(train_images)), ErrorKind::input, {"is a single array", "folder"}));
  write("other-"s + train_images, "");
  EXPECT_TRUE(is_refused({"more than one", "other-train-images"}));
  fs::remove(path("other-"s + train_images));
  fs::remove(path(test_labels));
  EXPECT_TRUE(is_refused({"no test labels", test_labels}));
}

TEST_F(IdxFolder, RefusesDamagedFilesByName) {
  const std::string good = read_file(path(train_images));
  std::string flipped = gzipped(good);
  flipped[flipped.size() - 6] ^= 1;  // In the checksum.
  EXPECT_TRUE(refuses_as(train_images, "", "too short"));
  EXPECT_TRUE(refuses_as(train_images, "Some words", "not an IDX file"));
  EXPECT_TRUE(refuses_as(train_images, "<html>Not found</html>", "a web page"));
  EXPECT_TRUE(refuses_as(train_images, good.substr(0, good.size() - 1), "cut short"));
  EXPECT_TRUE(refuses_as(train_images, good + "x", "longer than"));
  EXPECT_TRUE(
      refuses_as(train_images, gzipped(good).substr(0, gzipped(good).size() - 3), "cut short"));
  EXPECT_TRUE(refuses_as(train_images, flipped, "damaged"));
  EXPECT_TRUE(refuses_as(train_images, gzipped(gzipped(good)), "gzipped twice"));
  EXPECT_TRUE(refuses_as(train_images, idx({0, 2}, ""), "is empty"));
  EXPECT_TRUE(refuses_as(train_images, idx({3, 2}, "123456789012", 0x0A), "element type 0x0a"));
}

TEST_F(IdxFolder, RefusesAHeaderThatClaimsTerabytes) {
  const std::string absurd = idx({4000000000, 4000000000, 4000000000}, "abc");
  EXPECT_TRUE(refuses_as(train_images, absurd, "4000000000 x"));
  EXPECT_TRUE(refuses_as(train_images, gzipped(idx({1000000, 1000000}, "abc")), "too small"));
}

TEST_F(IdxFolder, RefusesFilesThatDoNotBelongTogether) {
  EXPECT_TRUE(refuses_as(train_labels, idx({2}, "\x01\x02"), "2 labels"));
  EXPECT_TRUE(refuses_as(train_labels, read_file(path(train_images)), "a label is one"));

  EXPECT_TRUE(refuses_as(test_images, idx({1, 2, 2}, "abcd"), "but 2 x 2 in"));
  EXPECT_TRUE(refuses_as(train_images, read_file(path(train_labels)), "holds no images"));
  EXPECT_TRUE(refuses_as(train_labels, idx({3}, "\0\0\0"s), "nothing to tell apart"));
  EXPECT_TRUE(refuses_as(test_labels, idx({1}, "\xFF"), "label '255'"));
  EXPECT_TRUE(refuses_as(test_images, idx({1, 2}, "\x7F\xC0\0\0\0\0\0\0"s, 0x0D), "not finite"));
}

TEST_F(IdxFolder, AnyDamageToAGzippedFileIsRefusedOrHarmless) {
  const std::string good = gzipped(read_file(path(train_images)));
  for (std::size_t at = 0; at < good.size(); ++at) {
    std::string damaged = good;
    damaged[at] ^= 0x10;
    write(train_images, damaged);
    if (!is_refused({train_images})) expect_the_usual_data();
  }
}

}  // namespace
}  // namespace lockstep::testing

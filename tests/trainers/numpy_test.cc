#include <zip.h>

#include <algorithm>
#include <map>

#include "data/read_data.h"
#include "tests/support/values.h"
#include "tests/trainers/files.h"

namespace lockstep::testing {
namespace {

class NumPy : public WithFiles {
 protected:
  using Members = std::map<std::string, std::string>;

  const std::string x = npy("<f4", "3, 2", bytes_of<float>({0, 4, 1, 2, 3, 4}));
  const std::string y = npy("<i8", "3,", bytes_of<std::int64_t>({2, 0, 1}));

  std::string npz(const Members& members, int method = ZIP_CM_DEFLATE) const {
    zip_t* archive = zip_open(path("data.npz").c_str(), ZIP_CREATE | ZIP_TRUNCATE, nullptr);
    for (const auto& [name, bytes] : members) {
      const auto index = zip_file_add(archive, name.c_str(),
                                      zip_source_buffer(archive, bytes.data(), bytes.size(), 0), 0);
      zip_set_file_compression(archive, index, method, 0);
    }
    zip_close(archive);
    return path("data.npz");
  }

  static Members both(const std::string& inputs, const std::string& targets) {
    return {{"x_train.npy", inputs},
            {"y_train.npy", targets},
            {"x_test.npy", inputs},
            {"y_test.npy", targets}};
  }

  detail::Data read(const std::string& inputs, const std::string& targets) const {
    return detail::read_samples({.path = npz(both(inputs, targets)), .classifies = true});
  }

  static void expect_the_usual(const detail::Data& data) {
    EXPECT_THAT(values_of(data.train.inputs), ElementsAre(0, 4, 1, 2, 3, 4));
    EXPECT_EQ(detail::divisor_of(data.preprocessing, data.train.inputs.dtype()), 4);
    EXPECT_THAT(values_of(data.test.targets), ElementsAre(2, 0, 1));
  }
};

TEST_F(NumPy, InputsDependOnTheValuesAndNotOnHowTheyAreStored) {
  std::string big_endian = bytes_of<double>({4, 3, 2, 1, 4, 0});
  std::ranges::reverse(big_endian);
  for (const std::string& inputs :
       {x, npy(">f8", "3, 2", big_endian),
        npy("|u1", "3, 1, 2", bytes_of<char>({0, 4, 1, 2, 3, 4})),
        npy("<i2", "3L, 2L", bytes_of<std::int16_t>({0, 4, 1, 2, 3, 4})),
        npy("<u8", "3, 2", bytes_of<std::uint64_t>({0, 4, 1, 2, 3, 4})),
        npy("<f2", "3, 2", bytes_of<std::uint16_t>({0, 0x4400, 0x3C00, 0x4000, 0x4200, 0x4400})),
        npy("<i4", "3, 2", bytes_of<int>({0, 1, 3, 4, 2, 4}), "True")}) {
    SCOPED_TRACE(inputs);
    expect_the_usual(read(inputs, y));
  }
}

TEST_F(NumPy, LabelsMayBeAnyNumbersStringsOrOneHot) {
  for (const auto& [targets, first_label] : std::map<std::string, std::string>{
           {npy("<i4", "3, 1", bytes_of<int>({3, 1, 2})), "1"},
           {npy("<f4", "3,", bytes_of<float>({70, -1, 5})), "-1"},
           {npy("|b1", "3, 3", bytes_of<char>({0, 0, 1, 1, 0, 0, 0, 1, 0})), "0"},
           {npy("|S1", "3,", "cab"), "a"},
           {npy("<U2", "3,", bytes_of<char32_t>({U'é', 0, 'a', 'x', 'b', 0})), "ax"}}) {
    const detail::Data data = read(x, targets);
    expect_the_usual(data);
    EXPECT_EQ(data.preprocessing.labels.front(), first_label);
  }
}

TEST_F(NumPy, LargeValuesAreStandardisedAndSmallOnesLeftAlone) {
  EXPECT_THAT(values_of(read(npy("<f4", "3,", bytes_of<float>({-2, 0.5, 3})), y).train.inputs),
              ElementsAre(-2, 0.5, 3));
  EXPECT_THAT(
      values_of(read(npy("<f4", "3,", bytes_of<float>({1000, 2000, 3000})), y).train.inputs),
      near({-1.224745, 0, 1.224745}, 1e-6));
}

TEST_F(NumPy, SeveralTargetsMakeARegression) {
  const detail::Data data = detail::read_samples({.path = npz(both(x, x))});
  EXPECT_FALSE(data.preprocessing.classifies());
  EXPECT_EQ(data.train.targets.shape(), (Shape{3, 2}));
  EXPECT_NEAR(data.preprocessing.target_scalings[1].undo(data.train.targets.data()[1]), 4, 1e-6);
  EXPECT_THAT(values_of(mean(data.train.targets, 0)),
              near({0, 0}, 1e-6));  // Each by its own scale.
}

TEST_F(NumPy, AFolderAndTheOtherCommonNamesWorkToo) {
  write("set/X_train.npy", x);
  write("set/trainY.npy", y);
  write("set/test_images.npy.gz", gzipped(x));
  write("set/test-labels.npy", y);
  write("set/x_val.npy", "not read");
  expect_the_usual(detail::read_samples({.path = path("set"), .classifies = true}));
  const std::string unnamed = npz({{"arr_0.npy", x}, {"arr_1.npy", y}}, ZIP_CM_STORE);
  expect_the_usual(
      detail::read_samples({.path = unnamed, .test_path = path("set"), .classifies = true}));
  EXPECT_EQ(detail::read_samples({.path = unnamed}).test.inputs.shape()[0], 1);
}

TEST_F(NumPy, WhatCannotBeUsedIsRefusedByName) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {x.substr(0, x.size() - 1), "cut short"},
      {x.substr(0, 20), "in its header"},
      {x + "x", "longer than"},
      {"text", "not a NumPy file"},
      {npy("<f4", "1000000, 1000000", "abcd"), "1000000 x 1000000"},
      {npy("<f4", "9223372036854775807, 8", "abcd"), "too small"},
      {npy("<f4", "-3, 2", "abcd"), "no valid shape"},
      {npy("<f4", "", "abcd"), "single value"},
      {npy("|O", "3,", "abcd"), "pickled"},
      {npy("<c8", "3,", std::string(24, 0)), "dtype '<c8'"},
      {npy("|S1", "3,", "abc"), "must be numbers"},
      {npy("<f4", "3,", bytes_of<float>({1, NAN, 2})), "at [1, 0]"},
      {npy("<f8", "3,", bytes_of<double>({1, 2, 1e300})), "not finite"},
      {npy("<f4", "2, 3", std::string(24, 0)), "first axis must count samples"}};
  for (const auto& refused : cases) {
    EXPECT_TRUE(is_error(error_from([&] { read(refused.first, y); }), ErrorKind::input,
                         {"data.npz", "x_train", refused.second}));
  }
  EXPECT_TRUE(is_error(error_from([&] { detail::read_samples({.path = npz({{"foo.npy", x}})}); }),
                       ErrorKind::input, {"x_train", "foo.npy"}));
}

TEST_F(NumPy, AnyDamageToAnArchiveIsRefusedWarnedOfOrHarmless) {
  for (const int method : {ZIP_CM_STORE, ZIP_CM_DEFLATE}) {
    const std::string good = read_file(npz(both(x, y), method));
    for (std::size_t at = 0; at < 2 * good.size(); ++at) {
      std::string damaged = good;
      at < good.size() ? void(damaged[at] ^= 0x10) : damaged.resize(at - good.size());
      const auto error = error_from([&] {
        const detail::Data data =
            detail::read_samples({.path = write("data.npz", damaged), .classifies = true});
        if (data.warnings.empty()) expect_the_usual(data);  // Else y_test's name was hit.
      });
      if (error) {
        EXPECT_TRUE(is_error(error, ErrorKind::input, {"data.npz"})) << at;
      }
    }
  }
}

TEST_F(NumPy, ArraysThatGoUnusedAreNamed) {
  const detail::Data data = detail::read_samples(
      {.path = npz({{"x_train.npy", x}, {"y_train.npy", y}, {"x_test.npy", x}, {"x_val.npy", x}})});
  EXPECT_TRUE(says(data.warnings.at(0),
                   {"a tenth is held out", "x_val.npy", "name them x_test and y_test"}));
}

TEST_F(NumPy, WithNoSchemaOnlyBytesAreScaled) {
  const detail::Data data = detail::read_sample_inputs({.path = write("x.npy", x)});
  EXPECT_THAT(values_of(data.test.inputs), ElementsAre(0, 4, 1, 2, 3, 4));
  EXPECT_EQ(detail::divisor_of(data.preprocessing, data.test.inputs.dtype()), 1);
}

TEST_F(NumPy, ATestInputThatOverflowsOnceScaledIsRefused) {
  Members members = both(npy("<f4", "3, 2", bytes_of<float>({0, 400, 1e-3F, 200, 0, 400})), y);
  members["x_test.npy"] = npy("<f4", "3, 2", bytes_of<float>({3e38F, 1, 1, 1, 1, 1}));
  EXPECT_TRUE(is_error(error_from([&] { detail::read_samples({.path = npz(members)}); }),
                       ErrorKind::input, {"x_test", "too large"}));
}

TEST_F(NumPy, OneHotRowsAreClassesEvenIfOneHasNoSample) {
  constexpr int classes = 30;
  std::vector<float> rows(std::size_t{classes - 1} * classes);
  for (int row = 0; row < classes - 1; ++row) rows[(row * classes) + row + (row >= 4 ? 1 : 0)] = 1;
  const std::string one_hot = npy("<f4", "29, 30", bytes_of(rows));
  const detail::Data data = detail::read_samples({.path = npz(both(one_hot, one_hot))});
  EXPECT_EQ(data.preprocessing.labels.size(), classes);
  EXPECT_EQ(values_of(data.train.targets).back(), classes - 1);
}

TEST_F(NumPy, ValuesAreCentredBeforeTheyAreRounded) {
  constexpr std::int64_t time = 1'700'000'000;
  for (const std::string& inputs :
       {npy("<f8", "3,", bytes_of<double>({time + 0.25, time + 0.5, time + 0.75})),
        npy("<i4", "3,", bytes_of<int>({time, time + 1, time + 2})),
        npy("<u4", "3,", bytes_of<unsigned>({time, time + 1, time + 2})),
        npy("<i8", "3,",
            bytes_of<std::int64_t>({time * 1000, (time * 1000) + 1, (time * 1000) + 2})),
        npy("<f8", "3,", bytes_of<double>({5.00001, 5.00002, 5.00003}))})
    EXPECT_THAT(values_of(read(inputs, y).train.inputs), near({-1.224745, 0, 1.224745}, 1e-5));
}

}  // namespace
}  // namespace lockstep::testing

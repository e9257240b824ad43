#pragma once

#include <fmt/ranges.h>

#include "data/read_data.h"
#include "tests/support/values.h"
#include "tests/trainers/files.h"

namespace lockstep::testing {

using detail::Missing;
using detail::read_sample_inputs;
using detail::read_samples;

class Tables : public WithFiles {
 protected:
  static constexpr const char* header = "size,colour,kind\n";
  static constexpr const char* rows = "1.5,red,cat\n3.5,blue,dog\n1.5,blue,cat\n3.5,red,dog\n";
  const std::string clean = std::string(header) + rows;

  /// With the same file as test data, so that every row trains.
  detail::Data read(const std::string& text, DataRequest request = {}) const {
    request.path = write("table.csv", text);
    request.test_path = request.path;
    return read_samples(request);
  }

  static void expect_the_clean_values(const detail::Data& data) {
    EXPECT_THAT(values_of(data.train.inputs), ElementsAre(-1, 0, 1, 1, 1, 0, -1, 1, 0, 1, 0, 1));
    EXPECT_THAT(values_of(data.train.targets), ElementsAre(0, 1, 0, 1));
    EXPECT_EQ(data.preprocessing.fields.front().scaling.mean, 2.5);
  }

  ::testing::AssertionResult is_refused(const std::string& text, const Phrases& phrases,
                                        const DataRequest& request = {}) const {
    return is_error(error_from([&] { read(text, request); }), ErrorKind::input, phrases);
  }

  static std::string table_of(int count, const std::string& names,
                              const std::function<std::string(int)>& row) {
    std::string text = names + "\n";
    for (int i = 0; i < count; ++i) text += row(i) + "\n";
    return text;
  }
};

}  // namespace lockstep::testing


#include <fmt/ranges.h>

#include "data/read_data.h"
#include "tests/support/values.h"
#include "tests/trainers/files.h"

namespace lockstep::testing {
namespace {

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

std::string as_utf16(const std::string& ascii, bool big_endian) {
  std::string wide;
  for (const char c : ascii) wide += big_endian ? std::string{0, c} : std::string{c, 0};
  return wide;
}

TEST_F(Tables, NumbersAreStandardisedAndWordsOneHot) {
  const detail::Data data = read(clean);
  expect_the_clean_values(data);
  EXPECT_THAT(data.preprocessing.labels, ElementsAre("cat", "dog"));
  EXPECT_EQ(data.preprocessing.target, "kind");
  EXPECT_THAT(data.warnings, ElementsAre());
}

TEST_F(Tables, AFileAsPeopleSaveItGivesTheSameValues) {
  const std::string semicolons = replaced(clean, ",", ";");
  for (const std::string& text :
       {"\xEF\xBB\xBF" + clean,
        "\xFF\xFE" + as_utf16(clean, false),
        "\xFE\xFF" + as_utf16(clean, true),
        as_utf16(clean, false),
        as_utf16(clean, true),
        std::string("\xFF\xFE\0\0", 4) + as_utf16(as_utf16(clean, false), false),  // UTF-32.
        std::string("\0\0\xFE\xFF", 4) + as_utf16(as_utf16(clean, true), true),
        replaced(replaced(clean, "red,cat", "RỆÖ,cat"), "red", "rệö"),
        replaced(replaced(clean, "red,cat", "ro\u0308t,cat"), "red", "r\u00F6t"),
        replaced(clean, "\n", "\r\n"),
        replaced(clean, "\n", "\r"),
        replaced(clean, ",", "\t"),
        replaced(clean, ",", " "),
        replaced(clean, ",", " | "),
        semicolons,
        replaced(semicolons, ".", ","),
        replaced(replaced(clean, "1.5", "\"1,5\""), "3.5", "\"3,5\""),
        replaced(clean, "red", "\"red\""),
        replaced(clean, ",", " , "),
        replaced(clean, "red", "red\u00A0"),
        replaced(clean, "blue,cat", "BLUE,Cat"),
        replaced(clean, "\n", "\n\n"),
        clean + ",,\n,,\n",
        replaced(clean, "\n", ",\n"),
        clean.substr(0, clean.size() - 1),
        "Pets of the street\n\n" + clean,
        "Pets,,\n,,\n" + clean,
        "sep=;\n" + semicolons,
        std::string(rows),
        replaced(clean, "1.5", "+15E-1"),
        gzipped(clean)}) {
    SCOPED_TRACE(text);
    expect_the_clean_values(read(text));
  }
}

TEST_F(Tables, LabelsKeepTheirSpellingInAnyEncoding) {
  EXPECT_THAT(read(replaced(clean, "cat", "b\xEAte")).preprocessing.labels,
              ElementsAre("bête", "dog"));
  EXPECT_THAT(
      read(replaced(replaced(clean, "cat", "a\x80"), "dog", "b\x80\x81")).preprocessing.labels,
      ElementsAre("a€", "b\u0080\u0081"));
  EXPECT_THAT(read(replaced(clean, "cat", "\"a \"\"cat\"\",\nsort of\"")).preprocessing.labels,
              ElementsAre("a \"cat\",\nsort of", "dog"));
  EXPECT_THAT(read(replaced(replaced(clean, "cat", "010"), "dog", "9")).preprocessing.labels,
              ElementsAre("9", "010"));
}

TEST_F(Tables, TheTargetIsChosenByNamePositionOrCustom) {
  for (const char* target : {"colour", " Colour", "2", "-2"})
    EXPECT_EQ(read(clean, {.target = target}).preprocessing.target, "colour");
  EXPECT_EQ(read(replaced(clean, "colour", "Label")).preprocessing.target, "Label");
  EXPECT_TRUE(
      is_refused(clean, {"--target 'color'", "'size', 'colour', 'kind'"}, {.target = "color"}));
  EXPECT_TRUE(is_refused(clean, {"from 1 to 3"}, {.target = "0"}));
}

TEST_F(Tables, ColumnsCanBeIgnoredOrMadeCategories) {
  EXPECT_THAT(values_of(read(clean, {.ignored = {"colour"}}).train.inputs),
              ElementsAre(-1, 1, -1, 1));
  EXPECT_EQ(read(clean, {.categorical = {"size"}}).preprocessing.inputs, 4);
  EXPECT_TRUE(is_refused(clean, {"no column to learn from"}, {.ignored = {"1", "2"}}));
}

TEST_F(Tables, TheTaskIsInferredAndCanBeOverridden) {
  const std::string prices =
      table_of(40, "x,price", [](int i) { return fmt::format("{},{}", i % 7, 100 + (i * i)); });
  const std::string grades =
      table_of(40, "x,grade", [](int i) { return fmt::format("{},{}", i % 7, 3 + (i % 4)); });
  EXPECT_FALSE(read(prices).preprocessing.classifies());
  EXPECT_THAT(read(grades).preprocessing.labels, ElementsAre("3", "4", "5", "6"));
  EXPECT_EQ(read(prices, {.classifies = true}).preprocessing.outputs, 40);
  EXPECT_DOUBLE_EQ(read(grades, {.classifies = false}).preprocessing.target_scalings.front().mean,
                   4.5);
  EXPECT_TRUE(
      is_refused(clean, {"row 2", "'cat'", "--task classification"}, {.classifies = false}));
}

TEST_F(Tables, ASeededTenthIsHeldOutAndDoesNotShapeTheScaling) {
  const std::string file =
      write("t.csv", table_of(50, "x,y", [](int i) { return fmt::format("{},{}", i * i, i % 2); }));
  const detail::Data data = read_samples({.path = file});
  EXPECT_EQ(data.test.inputs.shape()[0], 5);
  EXPECT_EQ(data.train.inputs.shape()[0], 45);
  EXPECT_NEAR(sum(data.train.inputs), 0, 1e-4);
  EXPECT_EQ(values_of(data.test.inputs), values_of(read_samples({.path = file}).test.inputs));
  EXPECT_NE(values_of(data.test.inputs),
            values_of(read_samples({.path = file, .seed = 1}).test.inputs));
}

TEST_F(Tables, AMissingValueIsNamedFilledOrDropped) {
  const std::string gap = clean + "\n,red,cat\n";
  EXPECT_TRUE(
      is_refused(gap, {"row 7, column 'size' is empty", "--missing fill", "--missing drop"}));
  EXPECT_TRUE(is_refused(clean + "N/A,red,cat\n", {"row 6", "'N/A'", "--missing"}));
  expect_the_clean_values(read(gap, {.missing = Missing::drop}));
  const detail::Data filled = read(gap, {.missing = Missing::fill});
  EXPECT_THAT(values_of(filled.train.inputs.select(0, 4)), ElementsAre(0, 0, 1));  // The mean.
  EXPECT_THAT(filled.warnings.front(), HasSubstr("filled 1 missing value"));
  expect_the_clean_values(
      read(clean + "9,red,\n", {.missing = Missing::fill}));  // No label is made up.
}

TEST_F(Tables, AFilledCategoryIsTheSameHoweverAFileMarksIt) {
  for (const std::string trained : {"NA", ""}) {
    const detail::Data data =
        read(clean + "2.5," + trained + ",cat\n,,\n,red,\n", {.missing = Missing::fill});
    EXPECT_THAT(data.warnings, ::testing::Contains(HasSubstr("filled 1 missing value")));
    for (const std::string mark : {"NA", "", "?"}) {
      const detail::Data found =
          read_sample_inputs({.path = write("new.csv", "size,colour\n2.5," + mark + "\n"),
                              .preprocessing = data.preprocessing});
      EXPECT_EQ(values_of(found.test.inputs), values_of(data.train.inputs.select(0, 4)));
    }
  }
}

TEST_F(Tables, AllMarksOfAMissingWordAreFilledAsOneCategory) {
  const auto with = [&](const std::string& first, const std::string& second) {
    std::string text = clean;
    // Enough rows for it to look for typos.
    for (int i = 0; i < 20; ++i) text += fmt::format("2.5,{},cat\n3.5,{},cat\n", first, second);
    return read(text, {.missing = Missing::fill});
  };
  const detail::Data empty = with("", "");
  for (const detail::Data& marked : {with("NA", "NA"), with("?", "null"), with("", "n/a")}) {
    EXPECT_EQ(marked.preprocessing.to_json(), empty.preprocessing.to_json());
    EXPECT_EQ(values_of(marked.train.inputs), values_of(empty.train.inputs));
    EXPECT_EQ(marked.warnings, empty.warnings);
  }
}

TEST_F(Tables, NothingIsSilentlyReadAsANumber) {
  for (const std::string cell :
       {"1.5kg", "$3", "12%", "inf", "1e999", "0x10", "1.2.3", "#DIV/0!", "1 000"})
    EXPECT_TRUE(is_refused(clean + cell + ",red,cat\n", {"row 6, column 'size'", cell})) << cell;
  EXPECT_TRUE(is_refused(clean + "\"1,234\",red,cat\n", {"'1,234' in row 6", "'1.5' in row 2"}));
  EXPECT_TRUE(is_refused("x,y\n\"1,234\",a\n\"2,500\",b\n", {"decimals or thousands"}));
}

TEST_F(Tables, IdentifiersAreLeftOutWithAWarning) {
  const detail::Data data = read(table_of(100, "id,name,x,y", [](int i) {
    return fmt::format("{},pet {},{},{}", i * 37 % 101, i, i % 7, i % 2);
  }));
  EXPECT_EQ(data.preprocessing.inputs, 1);
  EXPECT_THAT(data.warnings,
              ElementsAre(HasSubstr("'id' is left out"), HasSubstr("'name' is left out")));
}

TEST_F(Tables, ALoneSpellingGetsAWarning) {
  const std::string many =
      table_of(40, "x,y", [](int i) { return i % 2 == 0 ? "red,cat" : "blue,dog"; });
  EXPECT_THAT(read(many + "red.,cat\nred,cta\n").warnings,
              ElementsAre(HasSubstr("column 'x': only row 42 has 'red.'"), HasSubstr("'cta'")));
}

TEST_F(Tables, LaterTablesAreMatchedByNameOrElseByPosition) {
  const Preprocessing preprocessing = read(clean).preprocessing;
  const auto inputs = [&](const std::string& text) {
    return read_sample_inputs({.path = write("new.csv", text), .preprocessing = preprocessing});
  };
  for (const char* text : {"note,COLOUR,Size\nhello,Red,4.5\n", "4.5,red\n", "4.5,red,dog\n",
                           "size,kind,colour\n4.5,,red\n"})
    EXPECT_THAT(values_of(inputs(text).test.inputs), ElementsAre(2, 0, 1)) << text;
  const detail::Data unknown = inputs("size,colour\n2.5,green\n");
  EXPECT_THAT(values_of(unknown.test.inputs), ElementsAre(0, 0, 0));
  EXPECT_THAT(unknown.warnings, ElementsAre(HasSubstr("'green' in row 2")));
  EXPECT_TRUE(is_error(error_from([&] { inputs("size,kind\n1,cat\n"); }), ErrorKind::input,
                       {"lacks the column 'colour'"}));
}

TEST_F(Tables, ADamagedFileIsRefusedByName) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "no rows"},
      {header, "no rows"},
      {clean + "1.5,re", "row 6 has 2 cells"},
      {clean + "1.5,dark, red,cat\n", "quotes"},
      {clean + "1.5,\"red,cat\n", "quote is left open"},
      {replaced(clean, "colour", "Size"), "two columns called"},
      {"x\n1\n2\n", "one column"},
      {replaced(clean, "dog", "cat"), "nothing to tell apart"},
      {gzipped(clean).substr(0, 30), "cut short"},
      {"\xFF\xFE" + as_utf16(clean, false) + "x", "cut short"},
      {std::string("\x7F"
                   "ELF\x02\x01\x01\0\0",
                   9),
       "not text"},
      {"\xD0\xCF\x11\xE0", "Excel"}};
  for (const auto& [text, reason] : cases)
    EXPECT_TRUE(is_refused(text, {"table.csv", reason})) << reason;
}

TEST_F(Tables, RowsSurviveTheBoundsBetweenPiecesOfALargeFile) {
  const int count = 300'000;
  const detail::Data data = read(table_of(
      count, "x,y\r", [](int i) { return fmt::format("{},\"label {}\"\r", i % 2, i % 3); }));
  EXPECT_EQ(data.train.inputs.shape()[0], count);
  EXPECT_EQ(data.preprocessing.outputs, 3);
  EXPECT_NEAR(data.preprocessing.fields.front().scaling.mean, 0.5, 1e-9);
}

TEST_F(Tables, WhatMayNotBeMeantGetsAWarning) {
  const auto warnings = [&](const std::string& text, const DataRequest& request = {}) {
    return fmt::format("{}", fmt::join(read(text, request).warnings, "\n"));
  };
  EXPECT_TRUE(
      says(warnings(clean + "1.5,red,NA\n"), {"'NA' counts as a value", "--missing fill or drop"}));
  expect_the_clean_values(read(clean + "1.5,red,NA\n", {.missing = Missing::drop}));
  EXPECT_TRUE(says(warnings("x,y\n1,1.1\n2,1.10\n3,2\n"), {"'1.1' and '1.10' are one number"}));
  EXPECT_TRUE(says(warnings("x;y\n2,590;a\n800;b\n"), {"'2,590' in row 2", "not as thousands"}));
  EXPECT_TRUE(says(
      warnings(table_of(60, "area,PassengerId,y",
                        [](int i) { return fmt::format("{} m2,{},{}", i % 15, i * i, i % 2); })),
      {"15 values", "unrelated words", "'PassengerId' is left out"}));
}

TEST_F(Tables, WhatCouldBeMisreadIsRefused) {
  EXPECT_TRUE(is_refused("x;y\n2.590;a\n800;b\n", {"'2.590' in row 2", "decimals or thousands"}));
  EXPECT_TRUE(is_refused("x,y\n1,1\n2,2\n3,1\n4,#DIV/0!\n5,2\n6,1\n", {"row 5", "among numbers"}));
  EXPECT_TRUE(is_refused(clean + "1.5,red,\"cat\n3.5,red,dog\n1.5,red,\"cat\"\n",
                         {"row 6", "quote is left open"}));
  EXPECT_THAT(read(replaced(clean, "cat", "5\" cat")).preprocessing.labels,
              ElementsAre("5\" cat", "dog"));

  const Preprocessing one_input = read("x,y\n0.5,a\n1.5,b\n").preprocessing;
  for (const char* text : {"0,1\n0,5\n", "x\n0,1\n0,5\n"}) {
    EXPECT_TRUE(is_error(error_from([&] {
                           read_sample_inputs(
                               {.path = write("new.csv", text), .preprocessing = one_input});
                         }),
                         ErrorKind::input, {"new.csv"}))
        << text;
  }
}

TEST_F(Tables, AHeaderOfNumbersAsPandasWritesIsAHeader) {
  const detail::Data data = read(table_of(12, ",0,1,2", [](int i) {
    return fmt::format("{},{},{},{}", i, i % 2 * 2, i % 2 * 20, i % 2);
  }));
  EXPECT_EQ(data.train.inputs.shape(), (Shape{12, 2}));
  EXPECT_THAT(values_of(read_sample_inputs({.path = write("new.csv", "1,0\n40,0\n"),
                                            .preprocessing = data.preprocessing})
                            .test.inputs),
              near({-1, 3}, 1e-6));
}

TEST_F(Tables, AHeaderMayStartAsAParquetFileDoes) {
  expect_the_clean_values(read(std::string("PAR1,colour,kind\n") + rows));
  EXPECT_TRUE(is_refused("PAR1\x15\x04", {"Parquet"}));
}

TEST_F(Tables, ATestTargetThatOverflowsOnceScaledIsRefused) {
  const DataRequest request{.path = write("train.csv", "x,y\n1,0.5\n2,1.5\n3,2.7\n"),
                            .test_path = write("test.csv", "x,y\n1,1e300\n")};
  EXPECT_TRUE(is_error(error_from([&] { read_samples(request); }), ErrorKind::input,
                       {"test.csv", "too large"}));
}

TEST_F(Tables, AlignedColumnsAndNumPysHeaderGiveTheSameValues) {
  const std::string spaces = replaced(clean, ",", " ");
  const std::string padded = replaced(replaced(rows, ",red,", "   red  "), ",blue,", "  blue  ");
  for (const std::string& text :
       {replaced(clean, ",", "   "), replaced(clean, ",", " \t "), replaced(clean, ",", "\t\t"),
        " size colour kind\n" + replaced(padded, "1.5", " 1.5"), padded,
        replaced(replaced(clean, ",", "\t"), "3.5\tblue", "3.5\t\tblue"), "# " + spaces,
        "# " + clean, "# " + replaced(clean, ",", "\t"), "# size  colour kind\n" + padded,
        "# Pets of our street\n# " + spaces, "# Pets in town\n" + spaces,
        "# " + spaces + "# That is all we have\n", "# A note\n# " + clean}) {
    SCOPED_TRACE(text);
    const detail::Data data = read(text);
    expect_the_clean_values(data);
    EXPECT_EQ(data.preprocessing.fields.front().name, text == padded ? "column 1" : "size");
  }
  EXPECT_EQ(read("1.5 2\ta\n3.5 4\tb\n").preprocessing.fields.size(), 3);
}

TEST_F(Tables, TwoBlanksInARowMayStillHaveAMissingValueBetweenThem) {
  for (const char* separator : {"\t", " "}) {
    EXPECT_TRUE(is_refused(replaced(clean + "1.5,,cat\n", ",", separator),
                           {"row 6, column 'colour' is empty"}));
  }
  EXPECT_EQ(read("1\t\t5\ta\n2\t7\t\tb\n", {.missing = Missing::fill}).preprocessing.fields.size(),
            4);
  EXPECT_EQ(read("\tleaf width\ty\n7\t1.5\ta\n3\t2.5\tb\n").preprocessing.fields[1].name,
            "leaf width");
  EXPECT_EQ(read("Room 1\t2\ta\nRoom 2\t5\tb\n").preprocessing.fields.size(), 3);
}

TEST_F(Tables, AHeaderThatComesAgainIsLeftOut) {
  const std::string two = std::string(rows).substr(0, 25);
  const std::string others = std::string(rows).substr(25);
  for (const std::string again :
       {header, "\xEF\xBB\xBFsize,colour,kind\r\n", "SIZE,Colour,kind\n"}) {
    const detail::Data data = read(fmt::format("{}{}{}{}", header, two, again, others));
    expect_the_clean_values(data);
    EXPECT_THAT(data.warnings.at(0), HasSubstr("left out row 4, as a copy of the header"));
  }
  const std::string words =
      table_of(8, "shade,kind", [](int i) { return i % 2 == 0 ? "red,cat" : "blue,dog"; });
  EXPECT_THAT(read(words + words).preprocessing.labels, ElementsAre("cat", "dog"));
  EXPECT_EQ(read(words.substr(11)).train.inputs.shape()[0], 8);  // Its first row repeats, as data.
  EXPECT_TRUE(is_refused(clean + "colour,size,kind\nred,1.5,cat\n", {"row 6", "another order"}));
}

TEST_F(Tables, TotalsAreLeftOutWhereverTheyStandAndWhateverTheyAreCalled) {
  const std::string names = "town,area,price\n";
  const std::string north = "a,10,100.5\nb,12,130\na,11,121\nb,13,140\n";
  const std::string south = "a,20,210\nb,22,205\na,21,190\nb,23,260\n";
  const detail::Data plain = read(names + north + south);
  EXPECT_THAT(plain.warnings, ElementsAre());
  for (const char* form :
       {"{0}{1}{2}Total,132,1356.5\n", "{0}{1}{2},,1357\n", "{0}{1}{2}\nSumme,16.5,1356.5\n",
        "{0}All,132,1356.5\n{1}{2}", "{0}{1}North,46,491.5\n{2}South,86,865\nAll,132,1356.5\n",
        "{0}{1}{2}Total,3,1356.5\n", "{0}{1}{2}Average,16.5,169.6\nAll,132,1356.5\n",
        "{0}a,10,100.5\nSubtotal,10,100.5\nb,12,130\na,11,121\nb,13,140\nSubtotal,36,391\n{2}"}) {
    const std::string text = fmt::format(fmt::runtime(form), names, north, south);
    const detail::Data data = read(text);
    EXPECT_EQ(data.preprocessing.to_json(), plain.preprocessing.to_json()) << text;
    EXPECT_THAT(data.warnings.at(0), HasSubstr("the total or the mean of other rows"));
  }
  EXPECT_EQ(read("x,y\n1,a\n1,b\n2,a\n1,b\n1,a\n1,b\n7,a\n").train.inputs.shape()[0], 7);
  EXPECT_EQ(read(names + north + "Total,15,150\n" + south).train.inputs.shape()[0], 9);  // A name.
  // Each of these rows is about the sum of all before it.
  EXPECT_EQ(read(table_of(30, "x,y", [](int i) { return fmt::format("{},{}", 1L << i, 4L << i); }))
                .train.inputs.shape()[0],
            30);
}

TEST_F(Tables, ASpreadThatIsOnlyRoundingIsNotScaledUp) {
  const auto scale_of = [&](const char* one, const char* other) {
    return read(fmt::format("x,y\n{},a\n{},b\n", one, other)).preprocessing.fields[0].scaling.scale;
  };
  EXPECT_EQ(scale_of("0.3", "0.30000000000000004"), 1);
  EXPECT_EQ(scale_of("0.3", "0.30000001192092896"), 1);
  EXPECT_EQ(scale_of("1000000", "1000000.0000000001"), 1);
  EXPECT_EQ(scale_of("0", "5.551115123125783e-17"), 1);
  const std::string days =
      table_of(30, "x,y", [](int i) { return fmt::format("60000.00{:02},{}", i, i % 2); });
  EXPECT_LT(read(days).preprocessing.fields[0].scaling.scale, 0.001);
  EXPECT_EQ(scale_of("1700000000", "1700000001"), 0.5);
  EXPECT_NEAR(scale_of("1e-19", "3e-19"), 1e-19, 1e-25);

  const Preprocessing how = read(clean).preprocessing;
  EXPECT_THAT(read_sample_inputs(
                  {.path = write("new.csv", "size,colour\n9999,red\n"), .preprocessing = how})
                  .warnings,
              ElementsAre(HasSubstr("row 2, column 'size': 9999 is far outside")));
}

TEST_F(Tables, OtherIdentifiersAreNamedToo) {
  const auto with = [&](const std::string& name, const std::function<std::string(int)>& cell) {
    return table_of(20, name + ",x,y",
                    [&](int i) { return fmt::format("{},{},{}", cell(i), i % 7, i % 2); });
  };
  const std::string visits =
      with("visitor id", [](int i) { return std::to_string(500 + (i / 2)); });
  EXPECT_THAT(read(visits).warnings.at(0), HasSubstr("'visitor id' is an input, but"));
  EXPECT_THAT(read(visits, {.categorical = {"1"}}).warnings, ElementsAre());

  const detail::Data tickets = read(with(
      "code", [](int i) { return fmt::format("{}{}", i % 8 == 1 ? "QX " : "", 7000 + (i * i)); }));
  EXPECT_EQ(tickets.preprocessing.inputs, 1);
  EXPECT_THAT(tickets.warnings.at(0), HasSubstr("'code' is left out"));
  const std::string slip = with("size", [](int i) {
    return i == 3 ? "big" : i == 9 ? "unknown" : std::to_string(i * i);
  });
  EXPECT_TRUE(is_refused(slip, {"row 5, column 'size'", "name the column in --ignore"}));

  EXPECT_TRUE(is_refused(
      table_of(50, "note,x,y", [](int i) { return fmt::format("note {},{},{}", i, i % 7, i % 2); }),
      {"no column to learn from", "'note' is left out: with over 25", "--ignore names 'x'"},
      {.ignored = {"x"}}));
}

TEST_F(Tables, ACountThatWasTakenForAClassNamesTheTask) {
  const DataRequest request{
      .path = write(
          "a.csv",
          table_of(250, "x,y", [](int i) { return fmt::format("{},{}", i % 7, 1 + (i % 25)); })),
      .test_path = write("b.csv", "x,y\n1,27\n")};
  EXPECT_TRUE(is_error(error_from([&] { read_samples(request); }), ErrorKind::input,
                       {"'27'", "--task regression"}));
}

TEST_F(Tables, ALimitIsNamedAndNotBlamedOnAQuote) {
  const auto complaint = [&](const std::string& text) {
    return std::string(
        error_from([&] { read(text); }).value_or(Error(ErrorKind::input, "")).what());
  };
  const std::string long_row = "1.5," + std::string(17 << 20, 'r') + ",cat\n";
  EXPECT_THAT(complaint(clean + long_row),
              ::testing::EndsWith("row 6 is longer than the limit of 16 MiB"));
  EXPECT_THAT(complaint(long_row + rows),
              ::testing::EndsWith("row 1 is longer than the limit of 16 MiB"));
  std::string wide;
  for (int i = 0; i < 100'001; ++i) wide += std::string(45, '1') + ";";
  EXPECT_THAT(complaint(wide + "1\n"),
              HasSubstr("100002 columns, which is over the limit of 100000"));
}

}  // namespace
}  // namespace lockstep::testing

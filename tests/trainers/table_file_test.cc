// Finding a table in a file: its encoding, separator and header, and the rows that are no samples.
#include "tests/trainers/tables.h"

namespace lockstep::testing {
namespace {

std::string as_utf16(const std::string& ascii, bool big_endian) {
  std::string wide;
  for (const char c : ascii) wide += big_endian ? std::string{0, c} : std::string{c, 0};
  return wide;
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
  EXPECT_THAT(read(replaced(clean, "cat", "a\x80")).preprocessing.labels, ElementsAre("a€", "dog"));
  EXPECT_THAT(read(replaced(clean, "cat", "\"a \"\"cat\"\",\nsort of\"")).preprocessing.labels,
              ElementsAre("a \"cat\",\nsort of", "dog"));
  EXPECT_THAT(read(replaced(replaced(clean, "cat", "010"), "dog", "9")).preprocessing.labels,
              ElementsAre("9", "010"));
}

TEST_F(Tables, ARepeatedSignOfWindows1252IsNoForeignWord) {
  EXPECT_THAT(read(replaced(clean, "dog", "\x80\x80\x80\x80\x80")).preprocessing.labels,
              ElementsAre("cat", "€€€€€"));
}

TEST_F(Tables, ATableOfPixelsNeedsAKnownLabelAndTheRangeOfTheModel) {
  const std::string bytes = "0,9,255,3,4\n1,200,0,7,8\n0,8,250,3,5\n1,190,1,7,9\n";
  EXPECT_TRUE(is_refused(bytes, {"DataRequest::target = 1", "DataRequest::target = -1"},
                         {.as_images = true}));
  const DataRequest first{.target = "1", .as_images = true};
  const std::string fractions = "0,0.1,1,0.3,0.4\n1,0.8,0,0.7,0.8\n";
  for (const auto& [learned, given] : {std::pair(bytes, fractions), {fractions, bytes}}) {
    const DataRequest request{.path = write("given.csv", given),
                              .preprocessing = read(learned, first).preprocessing};
    EXPECT_TRUE(is_refused(given, {"Scale them"}, request));
    for (const bool with_targets : {false, true}) {
      EXPECT_TRUE(is_error(error_from([&] { read_sample_inputs(request, with_targets); }),
                           ErrorKind::input, {"given.csv", "Scale them"}));
    }
    EXPECT_TRUE(read(learned, request).warnings.empty());
  }
}

TEST_F(Tables, AnotherEncodingIsRefusedUnlessAnOldModelLearnedFromIt) {
  const std::string shift_jis = replaced(clean, "red", "\x90\xD4\x82\xA2");
  EXPECT_TRUE(is_refused(shift_jis, {"table.csv is not UTF-8", "0x90 at offset", "iconv -f"}));
  EXPECT_TRUE(is_refused(replaced(replaced(clean, "red", "r\xF6t"), "dog", "bête"),
                         {"0xF6 at offset", "Save all of it as UTF-8"}));

  EXPECT_TRUE(is_refused(replaced(clean, "red", "\x1B$B@V\x1B(B"), {"iconv -f ISO-2022-JP"}));

  // The first releases read a cell with the byte 0x90 as Latin-1.
  Preprocessing old = Preprocessing::from_json(
      replaced(read(clean).preprocessing.to_json(), R"("decodes_each_cell":false,)", ""));
  const auto inputs = [&](const std::string& text) {
    return values_of(
        read_sample_inputs({.path = write("new.csv", text), .preprocessing = old}).test.inputs);
  };
  const std::vector<double> expected = inputs(clean);
  EXPECT_FALSE(expected.empty());
  std::ranges::replace(old.fields.at(1).categories, std::string("red"),
                       std::string("\u0090Ô\u0082¢"));
  EXPECT_EQ(inputs(shift_jis), expected);
  std::ranges::replace(old.fields.at(1).categories, std::string("blue"), std::string("blå"));
  EXPECT_EQ(inputs(replaced(shift_jis, "blue", "blå")), expected);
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

// Texts, files of tokens, and tokenizers.
#include <numeric>

#include <nlohmann/json.hpp>

#include <lockstep/lockstep.h>

#include "tests/support/values.h"
#include "tests/trainers/model_data.h"

namespace lockstep::testing {
namespace {

class Text : public WithFiles {
 protected:
  static ::testing::AssertionResult is_refused(const TextRequest& request, const Phrases& phrases) {
    return is_error(error_from([&] { read_text(request); }), ErrorKind::input, phrases);
  }

  /// The inputs, and then the targets.
  static std::vector<double> window(const TokenWindows& windows, std::int64_t index) {
    Tensor both = Tensor::empty(windows.input_shape().with_leading(2), DType::int64);
    windows.fetch(std::span(&index, 1), both.slice(0, 0, 1), both.slice(0, 1, 2));
    return values_of(both);
  }

  template <class Stored>
  static std::string counting(std::size_t count) {
    std::vector<Stored> tokens(count);
    std::iota(tokens.begin(), tokens.end(), Stored{100});
    return bytes_of(tokens);
  }

  static std::string llm_c_header(std::uint32_t mark, std::uint32_t version, std::uint32_t count) {
    std::vector<std::uint32_t> fields{mark, version, count};
    fields.resize(256);
    return bytes_of(fields);
  }

  /// A copy of the sample's tokenizer, with one file changed.
  std::string changed(const std::string& file, const std::string& from,
                      const std::string& to) const {
    for (const std::string name : {"vocab.json", "merges.txt", "tokenizer.json"}) {
      const std::string text = read_file(sample("tiny-gpt2/" + name));
      if (name == file || name != "tokenizer.json")
        write(std::filesystem::path(file) / name, name == file ? replaced(text, from, to) : text);
    }
    return path(file);
  }
};

TEST_F(Text, TheLastTenthIsHeldOutAndTargetsAreOneTokenOn) {
  const TextData data =
      read_text({.path = write("t.bin", counting<std::uint16_t>(100)), .context = 3});
  EXPECT_EQ(data.vocabulary, 200);
  EXPECT_EQ(data.train.size(), 87);
  EXPECT_THAT(window(data.train, 86), ElementsAre(186, 187, 188, 187, 188, 189));
  EXPECT_EQ(data.test.size(), 3);
  EXPECT_THAT(window(data.test, 2), ElementsAre(196, 197, 198, 197, 198, 199));
}

TEST_F(Text, RecordsWithPromptsTeachEachTokenOfTheirCompletionsOnce) {
  // The tokens are the end of a line, and then a to f.
  const std::string records = R"({"prompt": "ab", "completion": "c"}
                                 {"prompt": "abcdef", "completion": "edcb"}
                                 {"text": "fe"}
                                 {"prompt": "d", "completion": ""})";
  const TextData data = read_text({.path = write("pairs.jsonl", records), .context = 4});
  constexpr int no = TokenWindows::ignored;
  ASSERT_EQ(data.train.size(), 4);
  EXPECT_THAT(window(data.train, 0), ElementsAre(1, 2, 3, 0, no, 3, 0, no));
  EXPECT_THAT(window(data.train, 1), ElementsAre(3, 4, 5, 6, no, no, no, 5));
  EXPECT_THAT(window(data.train, 2), ElementsAre(5, 4, 3, 2, 4, 3, 2, 0));
  EXPECT_THAT(window(data.train, 3), ElementsAre(6, 5, 0, 0, 5, 0, no, no));
  EXPECT_THAT(window(data.test, 0), ElementsAre(4, 0, 0, 0, 0, no, no, no));
  EXPECT_TRUE(says(data.warnings.at(0), {"1 of 3 records", "context of 10"}));
  EXPECT_TRUE(
      is_refused({write("one.jsonl", R"({"prompt": "a", "completion": "b"})")}, {"one record"}));
  const std::string both =
      write("both.jsonl", R"({"text": "abc", "prompt": "", "completion": ""})");
  EXPECT_TRUE(says(read_test_text({both}).warnings.at(0), {"only 'text' is learned"}));
  EXPECT_TRUE(is_refused({write("half.jsonl", R"({"prompt": "a"})")}, {"has only 'prompt'"}));
  EXPECT_TRUE(is_refused({write("chat.jsonl", R"({"prompt": [], "completion": "b"})")},
                         {"record 1", "array", "'prompt'"}));
}

TEST_F(Text, EveryFormOfTokenFileGivesTheSameTokens) {
  const auto hash = [&](const std::string& name, const std::string& bytes) {
    return read_text({.path = write(name, bytes), .context = 3}).fingerprint;
  };
  const std::string nano_gpt = hash("a.bin", counting<std::uint16_t>(100));
  EXPECT_EQ(hash("b.bin", llm_c_header(20240520, 1, 100) + counting<std::uint16_t>(100)), nano_gpt);
  EXPECT_EQ(hash("c.BIN", llm_c_header(20240801, 7, 100) + counting<std::uint32_t>(100)), nano_gpt);
  EXPECT_EQ(hash("d.npy", npy("<i8", "4, 25", counting<std::int64_t>(100))), nano_gpt);
  EXPECT_EQ(hash("e.npy", npy("|u1", "100,", counting<std::uint8_t>(100))), nano_gpt);
  EXPECT_EQ(hash("f.npy", npy(">u2", "100,", '\0' + counting<std::uint16_t>(100).substr(0, 199))),
            nano_gpt);

  write("both/train.bin", counting<std::uint16_t>(100));
  write("both/val.bin", counting<std::uint16_t>(7));
  for (const char* other : {"both/tokens.bin", "both/train_small.bin", "both/old/train.bin"})
    write(other, counting<std::uint16_t>(50));
  EXPECT_EQ(read_text({.path = path("both"), .context = 3}).train.tokens(), 100);
  EXPECT_EQ(read_test_text({.path = path("both"), .context = 3}).test.tokens(), 7);
}

TEST_F(Text, ALongTestIsThinnedInTrainingButEvaluationTakesAllOfAnyText) {
  const std::string many = write("many.bin", counting<std::uint16_t>(600'001));
  EXPECT_EQ(read_text({.path = many, .test_path = many, .context = 100}).test.size(), 2000);
  EXPECT_EQ(read_test_text({.path = many, .context = 100}).test.size(), 6000);
  EXPECT_EQ(read_test_text({.path = write("few", "abcde")}).test.input_shape(), Shape{4});
}

TEST_F(Text, ALongTestOfPromptsIsThinnedTooAndItsPaddingCounts) {
  std::string records = R"({"prompt":"a","completion":")" + std::string(999, 'b') + "\"}";
  for (int i = 1; i < 900; ++i) records += R"({"prompt":"a","completion":"b"})";
  const std::string file = write("many.jsonl", records);
  const TextData data = read_text({.path = file, .test_path = file, .context = 1000});
  EXPECT_EQ(data.train.size(), 900);
  EXPECT_EQ(data.test.size(), 225);
  EXPECT_EQ(read_test_text({.path = file, .context = 1000}).test.size(), 900);
}

TEST_F(Text, ABadFileOfTokensIsNamedWithItsFault) {
  const std::string tokens = counting<std::uint16_t>(800);
  EXPECT_TRUE(is_refused({.path = write("a.bin", tokens), .vocabulary = 150},
                         {"a.bin has the token 150 at position 50", "0 to 149"}));
  EXPECT_TRUE(is_refused({write("b.bin", tokens + "x")}, {"odd number of bytes"}));
  EXPECT_TRUE(is_refused({write("c.bin", counting<std::uint32_t>(800))}, {"more than 16 bits"}));
  EXPECT_TRUE(is_refused({write("d.bin", made_up_text(2000))}, {"holds text"}));
  EXPECT_TRUE(
      is_refused({write("e.bin", llm_c_header(20240520, 1, 900) + tokens)}, {"cut short", "900"}));
  EXPECT_TRUE(is_refused({write("f.bin", gzipped(tokens))}, {"gzipped"}));
  EXPECT_TRUE(is_refused({write("g.npy", npy("<f2", "800,", tokens))}, {"integers"}));
  EXPECT_TRUE(
      is_refused({write("h.npy", npy("|i1", "800,", std::string(800, -1)))}, {"the token -1"}));
  EXPECT_TRUE(is_refused({write("i.dat", tokens + std::string(4, 0))}, {"i.dat", ".bin or .npy"}));
  EXPECT_TRUE(is_refused({write("j.bin", "")}, {"only 0 tokens"}));
  std::filesystem::create_directory(path("empty"));
  EXPECT_TRUE(is_refused({path("empty")}, {"folder with no files"}));
}

TEST_F(Text, WhatOnlyLooksLikeTokensOrLikeTextIsRefused) {
  std::vector<std::uint32_t> wide(800);
  std::vector<std::uint16_t> narrow(800, 220);  // GPT-2's space, which makes it look like UTF-16.
  for (std::size_t i = 0; i < wide.size(); ++i) {
    wide[i] = static_cast<std::uint32_t>(i * 7919 % 128'000);
    if (i % 3 == 0) narrow[i] = static_cast<std::uint16_t>(1 + (i * 7919 % 5000));
  }
  EXPECT_TRUE(is_refused({write("a.bin", bytes_of(wide))}, {"more than 16 bits", "numpy.save"}));
  std::vector<std::int32_t> padded(wide.begin(), wide.end());
  padded[5] = -100;
  EXPECT_TRUE(is_refused({write("padded.bin", bytes_of(padded))}, {"more than 16 bits"}));
  std::string bytes;
  for (const char c : made_up_text(2000)) bytes += static_cast<char>(c & 31);
  EXPECT_TRUE(is_refused({write("bytes.bin", bytes)}, {"fewer than 16 bits", "'uint8'"}));
  EXPECT_TRUE(is_refused({write("b.dat", bytes_of(wide))}, {"is not text", ".bin or .npy"}));
  EXPECT_TRUE(is_refused({write("c.dat", bytes_of(narrow))}, {"is not text", ".bin or .npy"}));
  for (std::uint16_t& token : narrow) token = std::max<std::uint16_t>(token, 220);  // No controls.
  EXPECT_TRUE(is_refused({write("c.dat", bytes_of(narrow))}, {"is not text", ".bin or .npy"}));
  EXPECT_TRUE(is_refused({write("d.bin", llm_c_header(20240326, 3, 100) + bytes_of(narrow))},
                         {"llm.c", "holds no tokens"}));
}

TEST_F(Text, TokensMayStartWithTheBytesOfGzip) {
  const std::string tokens = "\x1F\x8B" + counting<std::uint16_t>(99);
  const TextData data = read_text({.path = write("t.bin", tokens), .context = 1});
  EXPECT_THAT(window(data.train, 0), ElementsAre(35615, 100));
}

TEST_F(Text, ShardsAreReadInTheOrderOfTheirNames) {
  // More shards than stay open, and windows that span three of them.
  const std::string tokens = counting<std::uint16_t>(300);
  for (int i = 149; i >= 0; --i) {
    write("web/web_train_" + std::to_string(1000 + i) + ".bin",
          llm_c_header(20240520, 1, 2) + tokens.substr(std::size_t{4} * i, 4));
  }
  write("web/web_val_0.bin", llm_c_header(20240520, 1, 7) + tokens.substr(0, 14));
  write("web/prepare.py", "pass");
  const TextData data = read_text({.path = path("web"), .context = 3});
  EXPECT_EQ(data.train.tokens(), 300);
  EXPECT_EQ(data.test.tokens(), 7);
  EXPECT_THAT(window(data.train, 251), ElementsAre(351, 352, 353, 352, 353, 354));
  EXPECT_TRUE(is_refused({.path = path("web"), .context = 3, .vocabulary = 105},
                         {"web_train_1002.bin has the token 105 at position 1"}));
}

TEST_F(Text, AShardThatIsOverwrittenDuringARunIsRefused) {
  const auto shard = [](std::int64_t i) {
    return "web/train_" + std::to_string(1000 + i) + ".bin";
  };
  const std::string tokens = counting<std::uint16_t>(8);
  for (int i = 0; i < 150; ++i) {
    // Dated back, since a file system's clock may not tick between two writes.
    const std::string file = write(shard(i), tokens.substr(0, 8));
    std::filesystem::last_write_time(
        file, std::filesystem::last_write_time(file) - std::chrono::hours(1));
  }
  const TextData data = read_text({.path = path("web"), .context = 3});
  // One that stays open, and one that is opened at each use.
  for (const std::int64_t i : {2, 120}) {
    EXPECT_THAT(window(data.train, 4 * i), ElementsAre(100, 101, 102, 101, 102, 103));
    write(shard(i), tokens.substr(8));
    EXPECT_TRUE(is_error(error_from([&] { window(data.train, 4 * i); }), ErrorKind::storage,
                         {shard(i), "was changed"}));
  }
}

TEST_F(Text, AFolderOfTextsAndJsonRecordsGiveTheTokensOfOneText) {
  const auto hash = [&](const std::string& file, std::optional<std::string> field = {}) {
    return read_text({.path = file, .context = 1, .text_field = std::move(field)}).fingerprint;
  };
  const std::string whole = hash(write("whole.txt", "The \"café\"\nis open\nto all who test it"));
  write("tales/c/driving test.md.gz", gzipped("to all who test it"));
  write("tales/b.txt", "is open");
  write("tales/a.txt", "The \"café\"\r\n");
  write("tales/.DS_Store", std::string(9, '\0'));
  write("tales/__MACOSX/a.txt", "litter");
  EXPECT_EQ(hash(path("tales")), whole);

  const std::string lines = R"({"id": [1, {}], "text": "The \"caf\u00e9\"\nis open"})"
                            "\n\n"
                            R"({"text": "to all who test it"})";
  EXPECT_EQ(hash(write("a.jsonl", lines + "\n")), whole);
  EXPECT_EQ(hash(write("b.json.gz", gzipped(lines))), whole);
  EXPECT_EQ(hash(write("c.json", "\uFEFF[" + replaced(lines, "\n\n", ",") + "]")), whole);
  EXPECT_EQ(hash(write("d", replaced(lines, "\"text\"", "\"body\"")), "body"), whole);
  EXPECT_EQ(hash(write("nan.jsonl", replaced(lines, "[1, {}]", R"([NaN, "\\", -Infinity])"))),
            whole);
  EXPECT_EQ(hash(write("word.jsonl", R"({"text": "a \" NaN, or Infinity, or a number"})")),
            hash(write("word.txt", "a \" NaN, or Infinity, or a number")));
  EXPECT_TRUE(is_refused({write("nan.json", R"({"text": NaN})")}, {"record 1", "not text"}));
  EXPECT_TRUE(is_refused({write("e.jsonl", lines + R"({"prompt": "a"})")},
                         {"e.jsonl, record 3", "TextRequest::text_field", "'prompt'"}));
  EXPECT_TRUE(is_refused({write("f.jsonl", R"({"text": null})")}, {"record 1", "null"}));
  EXPECT_TRUE(is_refused({write("g.jsonl", lines.substr(0, lines.size() - 3))},
                         {"record 2 is not valid JSON"}));
}

TEST_F(Text, AFolderGivesItsDataAndNamesWhatIsLeftOut) {
  int folders = 0;
  // Every file is a record of ten characters, or else a line of 24.
  const auto folder_of = [&](std::initializer_list<const char*> names) {
    const std::filesystem::path folder = std::to_string(++folders);
    for (const char* name : names) write(folder / name, "{\"text\": \"012345678\\n\"}\n");
    return TextRequest{.path = path(folder), .context = 1};
  };
  const auto sizes = [](const TextData& data) {
    return std::vector{data.train.tokens(), data.test.tokens()};
  };
  const std::int64_t line = 24;
  const TextData titles =
      read_text(folder_of({"a.txt", "b.txt", "c.txt", "Night Train.txt", "Turing Test.txt"}));
  EXPECT_EQ(titles.train.tokens() + titles.test.tokens(), 5 * line);
  EXPECT_TRUE(titles.warnings.empty());
  for (const char* test : {"dev.txt", "eval.txt", "test/a.txt"})
    EXPECT_THAT(sizes(read_text(folder_of({"train.txt", test}))), ElementsAre(line, line));

  const TextData records = read_text(
      folder_of({"README.md", "prepare.py", "raw.txt", "test.jl", "train.jl", "val.jsonlines"}));
  EXPECT_THAT(sizes(records), ElementsAre(10, 10));
  EXPECT_TRUE(says(records.warnings.at(0), {"README.md", "prepare.py", "raw.txt", "test.jl"}));
  EXPECT_TRUE(read_text(folder_of({"a.py", "b.py", "c.txt"})).warnings.empty());

  EXPECT_TRUE(is_refused(folder_of({"a.txt", "b.txt", "lengths.npy"}), {"a.txt", "lengths.npy"}));
  EXPECT_TRUE(is_refused(folder_of({"train.txt", "val.txt", "more.txt"}), {"more.txt", "split"}));
}

TEST_F(Text, TheEndOfTextGoesBetweenDocuments) {
  const auto hash = [&](const std::string& file) {
    return read_test_text({.path = file, .tokenizer = Tokenizer::read(sample("tiny-gpt2"))})
        .fingerprint;
  };
  EXPECT_EQ(hash(write("a.json", R"(["One.", "Two."])")),
            hash(write("b.txt", "One.<|endoftext|>Two.")));
}

TEST_F(Text, WhatDoesNotDecodeIsRefusedWithTheByteAndTheCure) {
  const auto times = [](const std::string& piece) {
    return replaced(std::string(50, '*'), "*", piece);
  };
  const std::string plain(200'000, 'a');
  const std::vector<std::pair<std::string, Phrases>> cases{
      {times("你好") + "\xE4\xB8", {"cut short", "0xE4 at offset 300", "iconv -c"}},
      {plain + "é" + plain + "\xFF", {"0xFF at offset 400002", "iconv -c"}},
      {plain + "é" + plain + '\0', {"zero byte at offset 400002"}},
      {"it’s \xFF\n", {"0xFF at offset 7", "iconv -c"}},
      {"caf\xE9\n" + plain + "café\n", {"0xE9 at offset 3", "'Ã©'"}},
      {times("\xC4\xE3\xBA\xC3"), {"0xC4 at offset 0", "iconv -f"}},           // GB18030.
      {times("\xEF\xF0\xE8\xE2\xE5\xF2 "), {"0xEF at offset 0", "iconv -f"}},  // Windows-1251.
      {times("To je p\xF8\xEDklad, kter\xFD se pro n\xE1s na po\xE8\xE1tku nehod\xED. "),
       {"0xF8 at offset 7", "iconv -f ISO-8859-2", "iconv -f WINDOWS-1252 -t UTF-8"}},
      {plain + "\x1B$B$3$s$K$A$O\x1B(B\n", {"iconv -f ISO-2022-JP"}},
      {plain + "caf\xE9", {"iconv -f WINDOWS-1252 -t UTF-8"}}};
  for (const auto& [bytes, phrases] : cases) EXPECT_TRUE(is_refused({write("t", bytes)}, phrases));

  // A character may span the pieces in which a file is read.
  const std::string euros = replaced(plain, "a", "€");
  EXPECT_EQ(read_text({write("t", euros)}).vocabulary, 1);
  EXPECT_EQ(read_text({write("t", plain + "\x84gro\xDF\x93, caf\xE9\xA0\xBB\n")}).fingerprint,
            read_text({write("u", plain + "„groß“, café\u00A0»\n")}).fingerprint);
}

TEST_F(Text, AWordOfAnyLengthIsTokenised) {
  const Tokenizer tokenizer =
      Tokenizer::read(sample("tiny-gpt2")).value_or(Tokenizer::of_characters({}));
  for (const char c : {'q', '\t'})
    EXPECT_EQ(tokenizer.encode(std::string(3'000'000, c)).size(), 3'000'000);
}

TEST_F(Text, ATextAsPeopleSaveItGivesTheTokensOfACleanOne) {
  const std::string text = made_up_text(3000);
  const TextData clean = read_text({write("clean", text)});
  EXPECT_EQ(clean.tokenizer.value_or(Tokenizer::of_characters({})).encode("\n .ë"),
            (std::vector{0, 1, 2, static_cast<int>(clean.vocabulary) - 1}));
  const std::string windows = replaced(replaced(text, "ë", "\xEB"), "é", "\xE9");
  std::string wide = "\xFF\xFE";
  for (const char c : windows) wide += {c, '\0'};
  for (const std::string& saved : {"\uFEFF" + text, replaced(text, "\n", "\r\n"),
                                   replaced(text, "\n", "\r"), gzipped(text), windows, wide}) {
    const TextData data = read_text({write("saved", saved)});
    EXPECT_EQ(data.fingerprint, clean.fingerprint);
    EXPECT_EQ(data.warnings.size(), saved == windows ? 1 : 0);
  }
}

TEST_F(Text, ATextThatIsTooShortOrHasAnUnknownCharacterIsRefused) {
  EXPECT_TRUE(
      is_refused({write("a", std::string(64, 'a'))}, {"only 64 tokens", "one window needs 65"}));
  EXPECT_TRUE(is_refused({write("b", std::string(640, 'a'))},
                         {"the tenth that is held out", "TextRequest::test_path"}));
  EXPECT_TRUE(is_refused({.path = write("c", "a\naß"),
                          .vocabulary = 2,
                          .tokenizer = Tokenizer::of_characters({"a\n"})},
                         {"'ß' (U+00DF) on line 2"}));
  EXPECT_TRUE(is_refused({.path = path("c"), .vocabulary = 2}, {"has no tokenizer.json"}));
}

TEST_F(Text, BytePairsGiveTheTokensOfTransformersAndTheTextBack) {
  const auto expected = nlohmann::json::parse(read_file(sample("tiny-gpt2/expected.json")));
  for (const std::string& folder : {sample("tiny-gpt2"), changed("merges.txt", "\n", "\r\n")}) {
    const Tokenizer tokenizer = Tokenizer::read(folder).value_or(Tokenizer::of_characters({}));
    for (const auto& [text, tokens] : expected.at("tokens").items()) {
      EXPECT_EQ(tokenizer.encode(text), tokens.get<std::vector<std::int32_t>>()) << text;
      std::string again;
      std::string unfinished;
      for (const std::int64_t token : tokens) again += tokenizer.decode(token, unfinished);
      EXPECT_EQ(again, text);
    }
    std::string unfinished;
    EXPECT_EQ(tokenizer.decode(tokenizer.encode("🙂").front(), unfinished), "");
    EXPECT_EQ(tokenizer.decode(std::nullopt, unfinished), "\uFFFD");
  }
}

TEST_F(Text, AnotherKindOfTokenizerOrADamagedOneIsRefused) {
  const auto refused = [&](const char* file, const char* from, const char* to, const char* phrase) {
    return is_error(error_from([&] { Tokenizer::read(changed(file, from, to)); }), ErrorKind::input,
                    {file, phrase});
  };
  EXPECT_TRUE(refused("tokenizer.json", "BPE", "WordPiece", "not BPE"));
  EXPECT_TRUE(refused("tokenizer.json", "ByteLevel", "Metaspace", "in another way"));
  EXPECT_TRUE(refused("tokenizer.json", "}", "", "damaged"));
  EXPECT_TRUE(refused("tokenizer.json", R"("dropout":null)", R"("dropout":0.1)", "dropout"));
  EXPECT_TRUE(refused("tokenizer.json", R"("add_prefix_space":false)", R"("add_prefix_space":true)",
                      "differ on add_prefix_space"));
  const std::string deep = ":" + std::string(100'000, '[') + std::string(100'000, ']') + ",";
  EXPECT_TRUE(refused("vocab.json", ":1,", deep.c_str(), "nests too deeply"));
  EXPECT_TRUE(refused("vocab.json", ":1,", ":99999,", "no valid number"));
  EXPECT_TRUE(refused("vocab.json", ":1,", ":2,", "have the same number"));
  EXPECT_TRUE(refused("merges.txt", "\n", "\nno such\n", "'no such'"));
  const std::string merges = read_file(sample("tiny-gpt2/merges.txt"));
  EXPECT_TRUE(refused("merges.txt", merges.c_str(), "", "has no merges"));
  EXPECT_TRUE(Tokenizer::read(changed("merges.txt", "\n", " \n")));
  EXPECT_FALSE(Tokenizer::read(TemporaryDirectory().path()));
}

}  // namespace
}  // namespace lockstep::testing

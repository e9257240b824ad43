// The libraries' messages name options as C++ does, and the trainer puts its flags in their place.
#include "programs/trainer/flag_names.h"

#include <regex>
#include <set>

#include "tests/trainers/files.h"
#include "tests/trainers/program.h"

namespace lockstep::testing {
namespace {

/// The string literals of a source file. Those that stand side by side are joined into one.
std::vector<std::string> literals_in(const std::string& code) {
  std::vector<std::string> literals;
  bool continues = false;
  for (std::size_t at = 0; at < code.size(); ++at) {
    const char c = code[at];
    if (code.compare(at, 2, "//") == 0) {
      at = code.find('\n', at);
    } else if (code.compare(at, 3, "R\"(") == 0) {
      const std::size_t start = std::exchange(at, code.find(")\"", at) + 1);
      literals.push_back(code.substr(start + 3, at - start - 4));
    } else if (c == '"' || (c == '\'' && std::isdigit(code[at - 1]) == 0)) {
      const std::size_t start = ++at;
      while (code.at(at) != c) at += code[at] == '\\' ? 2 : 1;
      if (!std::exchange(continues, c == '"')) literals.emplace_back();
      literals.back() += code.substr(start, at - start);
    } else if (std::isspace(c) == 0) {
      continues = false;
    }
  }
  return literals;
}

/// What `pattern` finds in the string literals of data/ and trainers/, with the file of each.
std::set<std::pair<std::string, std::string>> found_in_libraries(const std::regex& pattern) {
  std::set<std::pair<std::string, std::string>> found;
  for (const char* folder : {LOCKSTEP_SOURCE_DIR "/data", LOCKSTEP_SOURCE_DIR "/trainers"}) {
    for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
      if (entry.path().extension() != ".cc" && entry.path().extension() != ".h") continue;
      for (const std::string& text : literals_in(read_file(entry))) {
        for (std::sregex_iterator match(text.begin(), text.end(), pattern), end; match != end;
             ++match)
          found.emplace(match->str(), entry.path().filename());
      }
    }
  }
  return found;
}

TEST(FlagNames, EveryOptionThatAMessageNamesHasItsFlag) {
  const auto options =
      found_in_libraries(std::regex(R"(\S*(Request|Options|Schedule|Model)::\w\S*( = \w+)?)"));
  EXPECT_GT(options.size(), 1);
  for (const auto& [option, file] : options)
    EXPECT_THAT(program::with_flags(option), Not(HasSubstr("::"))) << file;
}

TEST(FlagNames, OnlyTheTableOfStoredSettingsSpellsAFlagInTheLibraries) {
  // A checkpoint stores settings under keys such as "setting.--model". Those are not messages, and
  // neither are the two keys by which a report leaves out the momentum of AdamW.
  const auto flags = found_in_libraries(std::regex(R"((^|[ '"(])--[a-z][-a-z0-9]*)"));
  for (const auto& [flag, file] : flags) {
    if (file == "recipe.cc" && (flag == "--optimizer" || flag == "--momentum")) continue;
    EXPECT_EQ(file, "settings.cc") << flag;
  }
}

TEST(FlagNames, OptionsBecomeFlagsAndAUsersTextStays) {
  EXPECT_EQ(program::with_flags("set DataRequest::missing = fill (DataRequest::target)."),
            "set --missing fill (--target).");
  for (const char* text : {"column 'DataRequest::target' is empty", "src/DataRequest::target",
                           "DataRequest::target.csv is empty", "DataRequest::targets"})
    EXPECT_EQ(program::with_flags(text), text);
}

class WarningsOfData : public WithFiles {};

TEST_F(WarningsOfData, NameFlagsWhateverTheCommand) {
  std::string table = "shop id,size,sales\n";
  for (int row = 0; row < 40; ++row)
    table += std::to_string(row % 7) + "," + std::to_string(row % 3) + "," + std::to_string(row) +
             ".5\n";
  const std::string data = write("shops.csv", table);
  const std::string trained = trainer("--steps 1 --data " + data + " --out " + path("run")).err;
  EXPECT_TRUE(says(trained, {"warning: column 'shop id'", "--ignore"}));
  EXPECT_THAT(read_file(path("run/report.html")), Not(HasSubstr("DataRequest")));

  const std::string model = read_file(path("run/model.safetensors"));
  result_of("--steps 2 --resume --data " + data + " --out " + path("run"));
  write("run/model.safetensors", model);
  for (const char* command : {" --predict ", " --evaluate ", " --steps 1 --data "})
    EXPECT_TRUE(says(trainer("--init " + path("run") + command + data).err, {"with --resume"}));
}

}  // namespace
}  // namespace lockstep::testing

#include "programs/common/flag_values.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <numeric>
#include <span>
#include <utility>

#include <lockstep/comm/job.h>

namespace lockstep::program {
namespace {

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), std::size_t{0});
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

/// For an argument that is no flag. It guesses which was meant.
[[noreturn]] void refuse_stray(const std::string& argument, const cxxopts::Options& options) {
  if (!argument.starts_with('-')) bad_input("'{}' belongs to no flag; see --help", argument);
  const std::string flag = argument.substr(0, argument.find('='));
  std::string name = flag.substr(std::min(flag.find_first_not_of('-'), flag.size()));
  if (name == "learning-rate") name = "lr";
  for (const std::string& group : options.groups()) {
    for (const cxxopts::HelpOptionDetails& known : options.group_help(group).options) {
      const std::string& other = known.l.front();
      if (edit_distance(name, other) <= other.size() / 4 ||
          (name.size() >= 4 && other.starts_with(name))) {
        bad_input("there is no flag {}; did you mean --{}?", flag, other);
      }
    }
  }
  bad_input("there is no flag {}; see --help", flag);
}

cxxopts::ParseResult parse(cxxopts::Options& options, int argc, const char* const* argv) try {
  // cxxopts would read "-epochs" as six letters, one of which asks for help.
  for (const std::string argument : std::span(argv, argc).subspan(1)) {
    const bool is_word = argument.size() > 2 && argument[0] == '-' &&
                         std::isalpha(static_cast<unsigned char>(argument[1])) != 0;
    if (is_word || argument == "--") refuse_stray(argument, options);
  }
  return options.parse(argc, argv);
} catch (const cxxopts::exceptions::missing_argument&) {
  bad_input("{} needs a value", argv[argc - 1]);
} catch (const cxxopts::exceptions::incorrect_argument_type&) {
  bad_input("switches such as --json take no value");
} catch (const cxxopts::exceptions::exception& error) {
  bad_input("{}; see --help", error.what());
}

}  // namespace

cxxopts::Options job_options(const std::string& program, const std::string& description) {
  cxxopts::Options options(program, description + "\n");
  // clang-format off
  options.set_width(100).allow_unrecognised_options().add_options("Job")
      ("world-size", "How many ranks to start (default: one for each GPU, or for each core up to 8)", text_value(), "N")
      ("backend", fmt::format("What moves the data: {} or auto (default: auto)",
                              fmt::join(available_backends(), ", ")), text_value(), "NAME")
      ("device", "Where the data lies: cpu or cuda (default: cuda under nccl, else cpu)", text_value(), "NAME")
      ("timeout", "The most seconds that one collective may take (default: 1800)", text_value(), "S")
      ("version", "Show the version, and the backends that are built in")
      ("h,help", "Show this");
  // clang-format on
  return options;
}

FlagValues::FlagValues(cxxopts::Options& options, int argc, const char* const* argv)
    : parsed_(parse(options, argc, argv)) {
  if (has("help") || has("version")) return;
  for (const cxxopts::KeyValue& given : parsed_.arguments()) {
    if (given.value().starts_with("--")) bad_input("--{} needs a value", given.key());
  }
  if (!parsed_.unmatched().empty()) refuse_stray(parsed_.unmatched().front(), options);
}

std::vector<std::string> FlagValues::repeats(std::vector<std::string> lists) const {
  lists.insert(lists.end(), {"world-size", "backend", "timeout"});
  std::map<std::string, std::string> last;
  for (const cxxopts::KeyValue& given : parsed_.arguments()) last[given.key()] = given.value();
  std::vector<std::string> warnings;
  for (const cxxopts::KeyValue& given : parsed_.arguments()) {
    if (given.value() != last[given.key()] && std::ranges::count(lists, given.key()) == 0)
      warnings.push_back(given_twice("--" + given.key(), last[given.key()], given.value()));
  }
  return warnings;
}

}  // namespace lockstep::program

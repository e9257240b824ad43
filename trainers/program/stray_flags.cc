#include "trainers/program/stray_flags.h"

#include <algorithm>
#include <cctype>
#include <numeric>
#include <utility>

#include "comm/errors.h"

namespace lockstep::program {
namespace {

using detail::bad_input;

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

}  // namespace

void refuse_stray(const std::string& argument, const cxxopts::Options& options) {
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

void refuse_single_dashes(std::span<const char* const> arguments, const cxxopts::Options& options) {
  for (const std::string argument : arguments) {
    const bool is_word = argument.size() > 2 && argument[0] == '-' &&
                         std::isalpha(static_cast<unsigned char>(argument[1])) != 0;
    if (is_word || argument == "--") refuse_stray(argument, options);
  }
}

}  // namespace lockstep::program

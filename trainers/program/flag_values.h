#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <sstream>
#include <string>
#include <type_traits>
#include <vector>

#include <cxxopts.hpp>
#include <fmt/ranges.h>

#include "comm/errors.h"
#include "comm/text.h"

namespace lockstep::program {

/// Typed, checked access to the parsed text.
class FlagValues {
 public:
  explicit FlagValues(const cxxopts::ParseResult& parsed) : parsed_(parsed) {}

  bool has(const std::string& flag) const { return parsed_.count(flag) > 0; }
  std::string text(const std::string& flag) const { return parsed_[flag].as<std::string>(); }

  [[noreturn]] void refuse(const std::string& flag, std::string_view wanted) const {
    detail::bad_input("--{} must be {}, not '{}'", flag, wanted, text(flag));
  }

  template <class Whole = std::int64_t>
  Whole whole(const std::string& flag, std::type_identity_t<Whole> least,
              std::type_identity_t<Whole> most) const {
    const auto value = detail::parse_number<Whole>(text(flag));
    if (value && *value >= least && *value <= most) return *value;
    refuse(flag, fmt::format("a whole number from {} to {}", least, most));
  }

  // Judged as the float32 that it will become.
  double number(const std::string& flag, bool (*fits)(float), std::string_view wanted) const {
    const auto value = detail::parse_number<double>(text(flag));
    if (value && std::abs(*value) <= std::numeric_limits<float>::max() &&
        fits(static_cast<float>(*value)))
      return *value;
    refuse(flag, wanted);
  }
  double positive(const std::string& flag) const {
    return number(flag, [](float x) { return x > 0; }, "a number above 0");
  }
  double not_negative(const std::string& flag) const {
    return number(flag, [](float x) { return x >= 0; }, "a number of at least 0");
  }
  double fraction(const std::string& flag) const {
    return number(
        flag, [](float x) { return x >= 0 && x < 1; }, "a number of at least 0 and below 1");
  }

  std::string choice(const std::string& flag, const std::vector<std::string>& choices) const {
    if (std::ranges::count(choices, text(flag)) > 0) return text(flag);
    refuse(flag,
           fmt::format("{}{}", choices.size() > 1 ? "one of " : "", fmt::join(choices, ", ")));
  }

  std::optional<std::string> path(const std::string& flag) const {
    if (has(flag) && text(flag).empty()) refuse(flag, "a path");
    return has(flag) ? std::optional(text(flag)) : std::nullopt;
  }

  /// Between commas, and over every use of the flag.
  std::vector<std::string> names(const std::string& flag) const {
    std::vector<std::string> names;
    for (const cxxopts::KeyValue& given : parsed_.arguments()) {
      std::istringstream list(given.key() == flag ? given.value() : "");
      for (std::string name; std::getline(list, name, ',');) names.push_back(name);
    }
    return names;
  }

  bool is_on(const std::string& flag) const { return parsed_[flag].as<bool>(); }

  void require(const std::string& needed, std::initializer_list<const char*> by) const {
    for (const char* flag : by) {
      if (has(flag) && !has(needed)) detail::bad_input("--{} needs --{}", flag, needed);
    }
  }

  std::vector<std::int64_t> widths(const std::string& flag) const {
    const std::string list = text(flag);
    std::vector<std::int64_t> widths;
    if (list == "none") return widths;
    for (std::size_t begin = 0; begin <= list.size();) {
      std::string_view digits = std::string_view(list).substr(begin, list.find(',', begin) - begin);
      begin += digits.size() + 1;
      while (digits.starts_with(' ')) digits.remove_prefix(1);
      const std::int64_t width = detail::parse_number<std::int64_t>(digits).value_or(0);
      if (width < 1 || width > most_width) {
        refuse(flag, fmt::format("widths from 1 to {} with commas between, like 256,128, or none",
                                 most_width));
      }
      widths.push_back(width);
    }
    return widths;
  }

 private:
  static constexpr std::int64_t most_width = 1'000'000;

  const cxxopts::ParseResult& parsed_;
};

}  // namespace lockstep::program

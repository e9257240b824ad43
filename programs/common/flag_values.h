// Reading the flags of a program that runs a job.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <sstream>
#include <string>
#include <vector>

#include <cxxopts.hpp>

#include <lockstep/base/buffer.h>

#include "programs/common/input.h"

namespace lockstep::program {

/// Values are taken as text and checked by FlagValues, so that every complaint has the same form.
inline auto text_value() { return cxxopts::value<std::string>(); }

/// With the flags that all such programs have, in the group "Job".
cxxopts::Options job_options(const std::string& program, const std::string& description);

/// Typed, checked access to a command line. Every complaint is an Error of kind `input`.
class FlagValues {
 public:
  FlagValues(cxxopts::Options& options, int argc, const char* const* argv);

  std::optional<Device> device() const {
    if (!has("device")) return std::nullopt;
    return choice("device", {"cpu", "cuda"}) == "cuda" ? Device::cuda : Device::cpu;
  }

  bool has(const std::string& flag) const { return parsed_.count(flag) > 0; }
  std::string text(const std::string& flag) const { return parsed_[flag].as<std::string>(); }

  [[noreturn]] void refuse(const std::string& flag, std::string_view wanted) const {
    bad_input("--{} must be {}, not '{}'", flag, wanted, text(flag));
  }

  template <class Whole = std::int64_t>
  Whole whole(const std::string& flag, std::type_identity_t<Whole> least,
              std::type_identity_t<Whole> most) const {
    const auto value = number_in<Whole>(text(flag));
    if (value && *value >= least && *value <= most) return *value;
    refuse(flag, fmt::format("a whole number from {} to {}", least, most));
  }

  std::optional<std::int64_t> whole_if_given(const std::string& flag, std::int64_t least,
                                             std::int64_t most) const {
    return has(flag) ? std::optional(whole(flag, least, most)) : std::nullopt;
  }

  // Judged as the float32 that it will become.
  double number(const std::string& flag, bool (*fits)(float), std::string_view wanted) const {
    const auto value = number_in<double>(text(flag));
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

  /// Between commas, over every use of the flag, or else in its default.
  std::vector<std::string> names(const std::string& flag) const {
    std::vector<std::string> names;
    for (const cxxopts::KeyValue& given : has(flag) ? parsed_.arguments() : parsed_.defaults()) {
      std::istringstream list(given.key() == flag ? given.value() : "");
      for (std::string name; std::getline(list, name, ',');) names.push_back(name);
    }
    return names;
  }

  /// A warning for each flag that was given twice with different values, unless it is one of the
  /// `lists`, whose uses add up. `lockstep::run` warns of the job's own flags.
  std::vector<std::string> repeats(std::vector<std::string> lists) const;

  bool is_on(const std::string& flag) const { return parsed_[flag].as<bool>(); }

  void require(const std::string& needed, std::initializer_list<const char*> by) const {
    for (const char* flag : by) {
      if (has(flag) && !has(needed)) bad_input("--{} needs --{}", flag, needed);
    }
  }

  std::vector<std::int64_t> widths(const std::string& flag) const {
    std::vector<std::int64_t> widths;
    if (text(flag) == "none") return widths;
    std::istringstream list(text(flag) + ",");
    for (std::string digits; std::getline(list >> std::ws, digits, ',');) {
      const std::int64_t width = number_in<std::int64_t>(digits).value_or(0);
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

  cxxopts::ParseResult parsed_;
};

}  // namespace lockstep::program

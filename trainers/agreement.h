#pragma once

#include <string_view>
#include <utility>

#include <lockstep/trainers/trainer.h>

namespace lockstep::detail {

/// An option that decides a run's result.
struct Setting {
  const char* flag;    ///< The trainer's, under which a checkpoint keeps the value.
  const char* phrase;  ///< For a message.
  std::string value;
  bool is_kept = true;  ///< False at the default of a setting that older checkpoints lack.
};

std::vector<Setting> settings_of(const Trainer& trainer);

/// A collective. The world ranks, in rising order, of the members that pass true.
std::vector<int> ranks_where(const Group& group, bool holds);

/// Named values, such as {"batch size", "256"}. Values are short.
using Facts = std::vector<std::pair<std::string_view, std::string>>;

/// A collective. If members differ in a fact, all throw the same Error of kind `mismatch`, which
/// says who has what and ends with `advice`.
void check_agreement(const Group& group, const Facts& facts, std::string_view advice);

}  // namespace lockstep::detail

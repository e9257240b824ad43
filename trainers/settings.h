// What makes two runs the same. One table says so, for the members of a group, for a TrainerState
// and for a checkpoint.
#pragma once

#include <vector>

#include <lockstep/trainers/trainer.h>

namespace lockstep::detail {

/// Values by name.
using Settings = std::map<std::string, std::string>;

/// How a setting may differ when a run goes on.
enum class OnResume : std::uint8_t {
  is_free,
  is_origin,      ///< Not at all. Even `Trainer::restore` refuses, which lets other options change.
  must_match,     ///< Not at all, in a TrainingRun.
  may_rise,       ///< The run then ends as if it had always had the higher value.
  may_stretch,    ///< It may rise, with a warning if that stretches a schedule.
  is_device,      ///< It may change, with a warning if that changes the digest.
  is_of_samples,  ///< It must match, unless the run takes no step and only writes its first model.
};

/// All members of a group must have the same value.
struct Setting {
  std::string name;  ///< For a message, and in a TrainerState's `origin`.
  std::optional<std::string> value;
  OnResume rule = OnResume::must_match;
  std::string key;     ///< Under which a checkpoint keeps the value, if it does.
  std::string option;  ///< What sets it in C++, if anything.
};

/// `data` says which samples a TrainingRun has, for training and for testing.
std::vector<Setting> settings_of(const Trainer& trainer, const std::string& data = "");

/// The table's row for a key. A program's own settings have none, and must match.
Setting row_of(const std::vector<Setting>& table, const std::string& key);

/// The settings that a report lists, by the names of their options.
Settings settings_to_report(const Trainer& trainer, Settings stored);

/// A collective. Throws if members differ in a setting or in their weights.
void check_members_agree(const Group& group, const Trainer& trainer);

/// As in a TrainerState. A state with another origin would go on with other samples, or with its
/// weights in the wrong places.
Settings origin_of(const Trainer& trainer);

}  // namespace lockstep::detail

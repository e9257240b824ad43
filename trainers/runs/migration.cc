// All that the checkpoints of older releases need. The rest of the code knows only today's form.
#include <algorithm>
#include <array>

#include "trainers/runs/checkpoint_file.h"

namespace lockstep::detail {
namespace {

/// In the first release only the trainer program wrote checkpoints, and always with these settings.
bool is_of_a_perceptron(const Metadata& metadata) {
  constexpr std::array keys{"setting.--activation", "setting.--dropout", "setting.--hidden",
                            "setting.--init", "setting.--optimizer"};
  return std::ranges::all_of(keys, [&](const char* key) { return metadata.contains(key); });
}

}  // namespace

Metadata migrated(Metadata metadata) {
  // The first release recorded neither of these.
  metadata.try_emplace("parameters", "");
  metadata.try_emplace("arithmetic", "0");

  // It also read some data in another way, and its runs must go on with the same samples. Such a
  // run lacks this setting, even if a later release has resumed it. From here on its preprocessing
  // says how to read its data.
  if (is_of_a_perceptron(metadata) && metadata.try_emplace("setting.reading rules", "2").second) {
    std::string& preprocessing = metadata["preprocessing"];
    if (preprocessing.starts_with('{')) preprocessing.insert(1, R"("first_release":true,)");
  }
  return metadata;
}

}  // namespace lockstep::detail

#pragma once

#include <lockstep/data/read.h>

#include "base/text.h"
#include "trainers/settings.h"

namespace lockstep::detail {

/// All that decides a run's result. A checkpoint holds it beside the state.
struct Recipe {
  Settings settings;  ///< By the keys of `settings_of`, and by a program's own.

  /// As in a model file. Releases may guess differently about a table's columns, so a later one
  /// follows this to read the data as the run did.
  std::string preprocessing;

  std::string parameters;  ///< A hash of their names and shapes, or "" if that is not known.
  std::string arithmetic;  ///< The version of its rules.
};

std::string hash_of_parameters(const nn::Model& model);

/// `test` and `data` may be null. Adds Lockstep's settings to the program's `own`.
Recipe recipe_of(const Trainer& trainer, const Dataset* test, const PreparedData* data,
                 Settings own);

/// Applies each setting's rule for resuming. Throws an Error of kind `input` that names each
/// difference that would change the result, and returns warnings for those that are allowed. If the
/// run `only_writes_model`, its samples may differ, and `now` then takes the checkpoint's values.
Warnings compare_for_resume(const Trainer& trainer, const Recipe& then, Recipe& now,
                            bool only_writes_model, const std::string& folder);

}  // namespace lockstep::detail

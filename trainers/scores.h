// The figures that tell a user how good a model is.
#pragma once

#include <lockstep/data/preprocessing.h>
#include <lockstep/trainers/trainer.h>

namespace lockstep::detail {

/// As in RunResult.
using Figures = std::map<std::string, double>;

/// "test_loss" and, as far as they apply, "test_accuracy" and "test_rmse". `how` may be null.
Figures figures_of(const Evaluation& test, const nn::Loss& loss, const Preprocessing* how);

/// A collective. The figures that take a pass of their own: what a constant guess would score, and
/// each of several targets' errors. The guess is the commonest class of `test`, or the mean that
/// the preprocessing has. Empty if the model or the data do not follow that preprocessing.
Figures further_figures(const Group& group, const nn::Model& model, const nn::Loss& loss,
                        const Dataset& test, const Preprocessing& how);

}  // namespace lockstep::detail

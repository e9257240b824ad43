// Forward passes over a whole data set, and the figures that tell a user how good a model is. The
// passes go in fixed blocks of rows, so that the figures have the same bits at any world size.
#pragma once

#include <lockstep/data/preprocessing.h>
#include <lockstep/trainers/trainer.h>

namespace lockstep::detail {

/// That of one sample. It has no axis unless each sample has one row.
Shape shape_of_outputs(const nn::Model& model, const Dataset& data);

/// Calls `use` with the model's outputs and the targets, on the host, for one block after another.
void for_each_output(const nn::Model& model, const Dataset& data,
                     const std::function<void(const Tensor& outputs, const Tensor& targets)>& use);

/// A collective, in which each member scores its share of the blocks.
Evaluation evaluate(const Group& group, const nn::Model& model, const nn::Loss& loss,
                    const Dataset& data, const nn::Pass& pass);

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

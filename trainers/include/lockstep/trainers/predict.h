// Using a trained model.
#pragma once

#include <iosfwd>
#include <map>
#include <string>

#include <lockstep/comm/group.h>
#include <lockstep/data/read.h>
#include <lockstep/nn/loss.h>
#include <lockstep/nn/model.h>
#include <lockstep/trainers/trainer.h>

namespace lockstep {

/// The model's outputs for every sample, in order, on the CPU.
Tensor predict(const nn::Model& model, const Dataset& data);

/// For `write_predictions`.
struct PredictionOptions {
  bool all_probabilities = false;  ///< Adds a column for each class, with its probability.
};

/// Writes a CSV file with a header and a row for each row of the inputs: the label and its
/// probability, or the predicted values in their own units. With two labels, the model may have a
/// single output, the log of the odds of the second. If `out` is std::cout on a terminal, control
/// characters are spelled out, as by `printable`. Throws an Error of kind `storage` if `out` fails.
void write_predictions(const nn::Model& model, const PreparedInputs& inputs, std::ostream& out,
                       const PredictionOptions& options = {});

/// A collective. Scores the model on data from `read_test_data`. It returns the same "test_" and
/// "baseline_" figures that a RunResult has.
std::map<std::string, double> score(const Group& group, const nn::Model& model,
                                    const nn::Loss& loss, const PreparedInputs& data,
                                    Group::Where where = Group::Where::current());

/// A collective. The model's loss and accuracy on any data set: `Trainer::evaluate` with no
/// Trainer.
Evaluation evaluate(const Group& group, const nn::Model& model, const nn::Loss& loss,
                    const Dataset& data, Group::Where where = Group::Where::current());

}  // namespace lockstep

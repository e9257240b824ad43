// Using a trained model. Neither function is a collective.
#pragma once

#include <iosfwd>

#include <lockstep/data/read.h>
#include <lockstep/nn/model.h>

namespace lockstep {

/// The model's outputs for every sample, in order, on the CPU.
Tensor predict(const nn::Model& model, const Dataset& data);

/// Writes a CSV file with a header and a row for each row of the inputs: the label and its
/// probability, or the predicted values in their own units. With two labels, the model may have a
/// single output, the log of the odds of the second. Throws an Error of kind `storage` if `out`
/// fails.
void write_predictions(const nn::Model& model, const PreparedInputs& inputs, std::ostream& out);

}  // namespace lockstep

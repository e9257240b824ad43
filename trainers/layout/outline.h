#pragma once

#include "nn/tape/tape.h"

namespace lockstep::detail {

/// What a model's forward pass does, block by block. A Module's code cannot see its input's
/// elements, so every pass with samples of the same shape does the same.
struct Outline {
  /// An array in a pass over one sample.
  struct Array {
    Shape shape;
    DType dtype = DType::float32;
    bool has_samples = true;
    bool needs_gradient = false;

    Shape shape_for(std::int64_t samples) const {
      return has_samples ? shape.with(0, shape[0] * samples) : shape;
    }
  };

  /// One call of a block, with what the outer Modules do from there until the next.
  struct Call {
    const nn::Layer* block = nullptr;
    Array input;
    Array output;
    std::vector<const nn::Layer*> draws;  ///< The block's layers that draw random numbers.
    const nn::Parameter* first_parameter = nullptr;  ///< If the block has any.
    double work = 0;
    bool returns_input = false;  ///< The very same Value, as an empty Sequential does.

    /// Whether the rest of the pass needs nothing from before but this call's input.
    bool can_begin_stage = false;
  };

  struct Uses {
    std::vector<int> calls;         ///< In rising order.
    bool outlasts_a_block = false;  ///< Whether it is needed between blocks too.
  };

  std::vector<Call> calls;
  std::vector<Uses> uses;  ///< By parameter.
  Array output;
};

/// Finds that out by one pass over a sample like those of `input`, with weights that are all 0 and
/// take almost no memory. It is no collective.
Outline outline_of(const nn::Model& model, const ConstView& input, bool training);

}  // namespace lockstep::detail

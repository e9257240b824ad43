// The built-in Modules that are more than one call.
#include <lockstep/nn/layers.h>
#include <lockstep/nn/sequence_layers.h>

#include "nn/values/operation.h"

namespace lockstep {

nn::Value nn::Sequential::forward(Value x) const {
  for (const Layer* layer : layers_) x = (*layer)(x);
  return x;
}

nn::Value detail::add_branches(const nn::Value& skip, const nn::Value& body) {
  if (const Tape& tape = Tape::current(); tape.view(skip).shape() != tape.view(body).shape()) {
    bad_argument("Residual needs a body that keeps the shape, but it turns {} into {}",
                 to_string(tape.view(skip).shape()), to_string(tape.view(body).shape()));
  }
  return skip + body;
}

// The child is never called. Its place in the model chooses the random numbers.
nn::CausalAttention::CausalAttention(std::int64_t heads, float dropout)
    : heads_(heads), dropout_(dropout), dropout_layer_(add_child("dropout", Dropout(dropout))) {
  if (heads < 1) detail::bad_argument("CausalAttention needs at least 1 head, not {}", heads);
}

nn::Value nn::CausalAttention::forward(Value x) const {
  if (x.axes() != 3 || x.length(2) == 0 || x.length(2) % (3 * heads_) != 0) {
    detail::bad_argument(
        "CausalAttention needs an input of shape [n, tokens, 3 x width], with a width that its {} "
        "heads divide, not {}",
        heads_, to_string(Tape::current().view(x).shape()));
  }
  const Value parts = x.unflatten(2, 3).unflatten(3, heads_);
  return attend(parts.select(2, 0), parts.select(2, 1), parts.select(2, 2), {.dropout = dropout_},
                &dropout_layer_)
      .flatten(2);
}

}  // namespace lockstep

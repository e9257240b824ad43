// Following a model's slices through a pass.
//
// Between the two Linears of a pair, one axis of each Value is cut into slices, and a rank may have
// only some of them. So whatever happens there must treat each slice by itself. The tape checks
// that on one rank too, so that a model which works there works on many.
#include <lockstep/nn/layers.h>

#include "base/errors.h"
#include "nn/tape/tape.h"

namespace lockstep::detail {

void refuse_on_slices(std::string_view what) {
  bad_argument(
      "{} between a Linear with output_slices and one with input_slices. There, each slice must be "
      "computed by itself, since another rank may have the others",
      what);
}

Slicing Tape::joint_slicing(std::initializer_list<Input> inputs) const {
  Slicing joint;
  for (const Input& input : inputs) {
    const Slicing& own = slicing_of(input.value);
    if (own.is_cut() && joint.is_cut() && own != joint)
      refuse_on_slices("values that are sliced in different ways cannot meet");
    if (own.is_cut()) joint = own;
  }
  for (const Input& input : inputs) {
    if (!joint.is_cut() || slicing_of(input.value).is_cut()) continue;
    // Its gradient would be a sum over all slices.
    if (needs_gradient(input.value))
      refuse_on_slices("a parameter or a value that is not sliced cannot be used");
    const Shape& shape = view(input.value).shape();
    if (shape.axes() >= -joint.axis && shape[joint.axis] > 1)
      refuse_on_slices("a constant cannot differ along the sliced axis");
  }
  return joint;
}

Slicing Tape::slicing_after(const nn::Layer& layer, const nn::Value& input) const {
  const Slicing& given = slicing_of(input);
  if (given == layer.takes_) return layer.gives_;
  if (is_exactly<nn::Dropout>(layer)) return given;
  if (!layer.takes_.is_cut())
    refuse_on_slices("of the layers with a backward pass of their own, only Dropout can stand");
  bad_argument(
      "a Linear with input_slices needs an input whose last axis is cut in the same way, into {} "
      "slices of {} units in all. Give the Linear before it those output_slices",
      layer.takes_.count, layer.takes_.units);
}

// The numbers of other ranks' slices are drawn too, which is far simpler than skipping them.
View Tape::draw(Draw kind, const RandomStream& random, const Shape& shape, const Slicing& cut,
                bool has_samples) {
  const Shape whole = slices().whole_shape(shape, cut);
  const View all = (random.*kind)(arena_.allocate(whole), has_samples ? elements_before(whole) : 0);
  if (whole == shape) return all;
  const Patch own = slices().patch_in(whole, cut);
  return copy(all.reshape({own.runs, own.stride}).slice(1, own.whole, own.whole + own.length),
              arena_.allocate({own.runs, own.length}))
      .reshape(shape);
}

}  // namespace lockstep::detail

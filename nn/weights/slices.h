// A model's slices, and the ranks that they are divided among.
#pragma once

#include <lockstep/nn/layer.h>

#include "nn/weights/places.h"

namespace lockstep {
class Group;
}

namespace lockstep::detail {

/// This rank among those that divide the slices. By default it is alone, and has them all.
struct SliceGroup {
  /// Writes the sum of the terms in a node of the sum tree.
  using Compute = std::function<void(const Range& node, const View& out)>;

  int member = 0;
  int members = 1;

  /// A collective, if there are several members. It returns the tree's sum of a term for each
  /// slice, of which this member computes its own. The result lasts until the next call.
  std::function<ConstView(int slices, const Shape&, Device, const Compute&)> add_up;

  /// The units of each section that this member has.
  Range units_of(const Slicing& cut) const {
    if (!cut.is_cut()) return {0, cut.units};
    const Range own = share_of(cut.count, members, member);
    return {cut.first_unit_of(own.begin), cut.first_unit_of(own.end)};
  }

  /// The shape of this member's part of an array, and the reverse.
  Shape own_shape(const Shape& whole, const Slicing& cut) const {
    if (!cut.is_cut()) return whole;
    return whole.with(cut.axis, whole[cut.axis] / cut.units * units_of(cut).size());
  }
  Shape whole_shape(const Shape& own, const Slicing& cut) const {
    if (!cut.is_cut()) return own;
    return own.with(cut.axis, own[cut.axis] / units_of(cut).size() * cut.units);
  }

  /// Where that part lies in an array that begins at `first`.
  Patch patch_in(const Shape& whole, const Slicing& cut, std::int64_t first = 0) const {
    if (!cut.is_cut()) return {.whole = first, .length = whole.elements()};
    std::int64_t of_unit = whole[cut.axis] / cut.sections / cut.units;
    for (int axis = cut.axis + 1; axis < 0; ++axis) of_unit *= whole[axis];
    return {.whole = first + (units_of(cut).begin * of_unit),
            .length = units_of(cut).size() * of_unit,
            .runs = whole.elements() / (cut.units * of_unit),
            .stride = cut.units * of_unit};
  }
};

/// In layers/parallel.cc. It is no collective. The members of a host must be neighbours in the
/// group.
SliceGroup slice_group_of(const Group& group);

}  // namespace lockstep::detail

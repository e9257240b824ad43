// From Python's arrays to Buffers, by DLPack and with no copy.
#pragma once

#include <nanobind/ndarray.h>

#include <lockstep/comm/group.h>

#include "python/bindings/bindings.h"

namespace lockstep::python {

/// The arrays of one call. It keeps their memory alive.
class Arrays {
 public:
  /// For a call that only moves bytes, which any dtype can do.
  Arrays() = default;

  /// For a reduction.
  explicit Arrays(std::string_view op);

  /// Ask after all arrays are in, since it depends on their dtype.
  ReduceOp op() const;

  ConstBuffer in(nb::handle array) { return take(array, false); }
  Buffer out(nb::handle array) { return take(array, true); }

  /// From a list of arrays, one array, or None.
  ConstParts in_parts(nb::handle arrays) { return take_parts(arrays, false); }
  Parts out_parts(nb::handle arrays) { return take_parts(arrays, true); }

 private:
  Buffer take(nb::handle array, bool is_written);
  Parts take_parts(nb::handle arrays, bool are_written);

  std::optional<ReduceOp> op_;
  bool has_bools_ = false;
  std::vector<nb::ndarray<nb::ro>> held_;
};

}  // namespace lockstep::python

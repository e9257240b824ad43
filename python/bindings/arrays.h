// From Python's arrays to Buffers, by DLPack and with no copy.
#pragma once

#include <nanobind/ndarray.h>

#include <lockstep/comm/group.h>

#include "python/bindings/bindings.h"

namespace lockstep::python {

/// The arrays of one call. It keeps their memory alive.
class Arrays {
 public:
  Buffer take(nb::handle array, bool is_written);

  /// From a list of arrays, one array, or None.
  Parts take_parts(nb::handle arrays, bool are_written);

  /// The reduction of that name. Take the arrays first, since it depends on their dtype.
  ReduceOp reduction(std::string_view name) const;

 private:
  bool has_bools_ = false;
  bool has_unknown_dtype_ = false;  ///< Such an array can be moved as bytes, but not reduced.
  std::vector<nb::ndarray<nb::ro>> held_;
};

}  // namespace lockstep::python

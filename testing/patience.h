#pragma once

#include "base/errors.h"
#include "base/os/process.h"
#include "base/text.h"

namespace lockstep::testing {

/// A test's time limit, multiplied by LOCKSTEP_TEST_PATIENCE. That is for slow places, such as one
/// GPU on which all ranks take turns.
inline Seconds patient(Seconds limit) {
  const std::string text = detail::variable("LOCKSTEP_TEST_PATIENCE").value_or("1");
  const double factor = detail::parse_number<double>(text).value_or(0);
  if (factor >= 1 && factor <= 1000) return limit * factor;
  detail::bad_input("LOCKSTEP_TEST_PATIENCE must be a number from 1 to 1000, not '{}'", text);
}

}  // namespace lockstep::testing

#pragma once

#include <typeinfo>

namespace lockstep::detail {

/// Whether `x` is certainly an Exact, and not of a class that derives from it. Only addresses are
/// compared, since a class that was compiled with -fno-rtti has no type information to read.
template <class Exact>
bool is_exactly([[maybe_unused]] const Exact& x) {
#ifdef __cpp_rtti
  return &typeid(x) == &typeid(Exact);
#else
  return false;
#endif
}

}  // namespace lockstep::detail

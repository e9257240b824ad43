// The extension module lockstep._core. Its types are in ../lockstep/_core.pyi.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <lockstep/base/detail/call_site.h>
#include <lockstep/base/error.h>
#include <lockstep/comm/group.h>

namespace lockstep::python {

namespace nb = nanobind;
using namespace nb::literals;

void bind_group(nb::module_& module);
void bind_test_kit(nb::module_& module);

/// The innermost Python frame whose file is not in a library.
detail::Place users_place();

/// What every call that may wait for other ranks needs: the user's line, no GIL, and Ctrl-C.
/// Make it with the GIL held. While it lives, other Python threads run.
class Wait {
 public:
  explicit Wait(detail::Place place = users_place());
  ~Wait();
  Wait(const Wait&) = delete;
  Wait& operator=(const Wait&) = delete;

 private:
  detail::CallSite site_;
  nb::gil_scoped_release released_;
};

}  // namespace lockstep::python

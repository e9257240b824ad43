// The extension module lockstep._core. Its types are in ../lockstep/_core.pyi.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <lockstep/base/error.h>

namespace lockstep::python {

namespace nb = nanobind;
using namespace nb::literals;

void bind_group(nb::module_& module);
void bind_job(nb::module_& module);
void bind_gradient_sync(nb::module_& module);
void bind_test_kit(nb::module_& module);

/// As a lockstep.Error.
nb::object to_python(const Error& error);

}  // namespace lockstep::python

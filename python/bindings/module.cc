#include <lockstep/comm/job.h>
#include <lockstep/comm/version.h>

#include "python/bindings/bindings.h"

namespace lockstep::python {

nb::object to_python(const Error& error) {
  const std::string_view report = error.what();
  const nb::object text =
      nb::bytes(report.data(), report.size()).attr("decode")("utf-8", "replace");
  return nb::module_::import_("lockstep._error")
      .attr("Error")(text, to_string(error.kind()), error.ranks());
}

namespace {

void raise_in_python(const std::exception_ptr& thrown, void* /*unused*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    // After a Ctrl-C, KeyboardInterrupt is what a script expects.
    if (PyErr_CheckSignals() != 0) return;
    const nb::object raised = to_python(error);
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  }
}

}  // namespace
}  // namespace lockstep::python

NB_MODULE(_core, module) {
  using namespace lockstep;
  using namespace lockstep::python;
  nb::set_leak_warnings(false);  // Frames of a traceback may hold a Group until the very end.
  nb::register_exception_translator(raise_in_python);
  module.attr("version") =
      nb::str("{}.{}.{}")
          .format(LOCKSTEP_VERSION_MAJOR, LOCKSTEP_VERSION_MINOR, LOCKSTEP_VERSION_PATCH);
  module.def("available_backends", available_backends);
  bind_group(module);
  bind_job(module);
  bind_gradient_sync(module);
  bind_test_kit(module);
}

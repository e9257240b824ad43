// The parts of the C++ test kit that lockstep.testing is built on.
#include <lockstep/testing/sync_options.h>

#include "python/bindings/bindings.h"

namespace lockstep::python {
namespace {

using testing::Fault;

testing::SyncCheckOptions sync_options_of(nb::handle given) {
  testing::SyncCheckOptions check{
      .parameters = {},
      .world_sizes = nb::cast<std::vector<int>>(given["world_sizes"]),
      .accumulations = nb::cast<std::vector<int>>(given["accumulations"]),
      .uneven_shares = nb::cast<bool>(given["uneven_shares"]),
      .empty_shares = nb::cast<bool>(given["empty_shares"]),
      .tolerance = nb::cast<double>(given["tolerance"]),
      .same_bits_on_all_ranks = nb::cast<bool>(given["same_bits_on_all_ranks"])};
  for (const auto [name, elements] : nb::cast<nb::dict>(given["parameters"]))
    check.parameters.push_back({nb::cast<std::string>(name), nb::cast<std::int64_t>(elements)});
  return check;
}

void take_sync_steps(Group& world, const nb::callable& sync, nb::handle options) {
  const testing::SyncCheckOptions check = sync_options_of(options);
  const auto sync_in_python = [&](Group& /*world*/, const std::vector<testing::MicroBatch>& own) {
    const nb::gil_scoped_acquire held;
    nb::list batches;
    for (const auto& [samples, gradient] : own) batches.append(nb::make_tuple(samples, gradient));
    return nb::cast<testing::Gradient>(sync(batches));
  };
  // Not a Wait, whose line would hide those of the sync's own calls.
  const nb::gil_scoped_release released;
  detail::take_sync_steps(world, sync_in_python, check);
}

void inject_faults(const Group& world, const nb::list& given) {
  std::vector<Fault> faults;
  for (const nb::handle fault : given) {
    const auto kind = nb::cast<std::string>(fault.attr("kind"));
    faults.push_back({kind == "kill"     ? Fault::Kind::kill
                      : kind == "freeze" ? Fault::Kind::freeze
                                         : Fault::Kind::delay,
                      nb::cast<int>(fault.attr("rank")), nb::cast<std::int64_t>(fault.attr("call")),
                      Seconds(nb::cast<double>(fault.attr("seconds")))});
  }
  detail::inject_faults(world, faults);
}

}  // namespace

void bind_test_kit(nb::module_& module) {
  module.def("inject_faults", inject_faults);
  module.def("calls_so_far", detail::calls_so_far);
  module.def("take_sync_steps", take_sync_steps);
  module.def("validate_sync_check",
             [](nb::handle options) { detail::validate_sync_check(sync_options_of(options)); });
  module.def("explain_sync_failure", [](nb::handle options, const std::string& report,
                                        const std::vector<std::string>& errs) {
    return detail::explain_sync_failure(sync_options_of(options), report, errs);
  });
}

}  // namespace lockstep::python

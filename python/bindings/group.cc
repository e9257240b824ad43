#include <bit>
#include <tuple>

#include <lockstep/base/detail/kernel.h>

#include "python/bindings/arrays.h"
#include "python/bindings/waiting.h"

namespace lockstep::python {
namespace {

/// An operation with the arrays that it works on.
struct InFlight {
  InFlight(Pending started, Arrays held) : pending(std::move(started)), arrays(std::move(held)) {}
  InFlight(InFlight&&) = default;
  ~InFlight() {
    const Wait wait;
    pending = {};
  }

  Pending pending;
  Arrays arrays;
};

/// What Python passes for a parameter of that type. A handle is an array, or a list of arrays.
template <class Parameter>
using InPython = std::conditional_t<
    std::same_as<Parameter, int>, int,
    std::conditional_t<std::same_as<Parameter, ReduceOp>, std::string_view, nb::handle>>;

template <class Parameter>
Parameter convert(Arrays& arrays, InPython<Parameter> given) {
  if constexpr (std::same_as<Parameter, int>) {
    return given;
  } else if constexpr (std::same_as<Parameter, ReduceOp>) {
    return arrays.reduction(given);
  } else if constexpr (std::same_as<Parameter, Buffer> || std::same_as<Parameter, ConstBuffer>) {
    return arrays.take(given, /*is_written=*/std::same_as<Parameter, Buffer>);
  } else {
    return arrays.take_parts(given, /*are_written=*/std::same_as<Parameter, Parts>);
  }
}

/// Gives Python one method for the blocking and the asynchronous form of a call. The call has those
/// `Parameters` in C++, and Python calls them by `names`.
template <class... Parameters>
void define(nb::class_<Group>& type, const char* name, auto blocking, auto async,
            const auto&... names) {
  const auto method = [=](const Group& group, InPython<Parameters>... given,
                          bool is_async) -> std::optional<InFlight> {
    Arrays arrays;
    // Braces convert from left to right, so a reduction is chosen after its arrays are taken.
    const std::tuple<const Group&, Parameters..., Group::Where> arguments{
        group, convert<Parameters>(arrays, given)..., Group::Where()};
    Pending pending;
    {
      const Wait wait;
      if (!is_async) {
        std::apply(blocking, arguments);
        return std::nullopt;
      }
      pending = std::apply(async, arguments);
    }
    return InFlight(std::move(pending), std::move(arrays));
  };
  type.def(name, method, names..., nb::kw_only(), "async_op"_a = false);
}

void define_calls(nb::class_<Group>& type) {
  const auto x = "x"_a;
  const auto out = "out"_a;
  const auto parts = "parts"_a;
  const auto root = "root"_a;
  const auto op = "op"_a = "sum";
#define CALL(name) #name, &Group::name, &Group::name##_async
  define<>(type, CALL(barrier));
  define<Buffer, int>(type, CALL(broadcast), x, root);
  define<Buffer, ReduceOp>(type, CALL(all_reduce), x, op);
  define<Buffer, int, ReduceOp>(type, CALL(reduce), x, root, op);
  define<ConstBuffer, Parts, int>(type, CALL(gather), x, "out"_a.none(), root);
  define<ConstBuffer, Parts, int>(type, CALL(gatherv), x, "out"_a.none(), root);
  define<ConstParts, Buffer, int>(type, CALL(scatter), "parts"_a.none(), out, root);
  define<ConstParts, Buffer, int>(type, CALL(scatterv), "parts"_a.none(), out, root);
  define<ConstBuffer, Parts>(type, CALL(all_gather), x, out);
  define<ConstBuffer, Parts>(type, CALL(all_gatherv), x, out);
  define<ConstParts, Buffer, ReduceOp>(type, CALL(reduce_scatter), parts, out, op);
  define<ConstParts, Buffer, ReduceOp>(type, CALL(reduce_scatterv), parts, out, op);
  define<ConstParts, Parts>(type, CALL(all_to_all), parts, out);
  define<ConstParts, Parts>(type, CALL(all_to_allv), parts, out);
  define<ConstBuffer, int>(type, CALL(send), x, "to"_a);
  define<Buffer, int>(type, CALL(recv), out, "source"_a);
  define<ConstBuffer, int, Buffer, int>(type, CALL(send_recv), x, "to"_a, out, "source"_a);
#undef CALL
}

}  // namespace

void bind_group(nb::module_& module) {
  module.def("labelled", [](const Group& group, std::string of_call, std::string of_received) {
    return detail::labelled(group, {std::move(of_call), std::move(of_received)});
  });
  module.def("use_stream", [](std::uintptr_t handle) {
    detail::gpu::compute_stream = std::bit_cast<void*>(handle);
  });
  const nb::call_guard<Wait> waits;
  nb::class_<InFlight>(module, "Pending")
      .def(
          "wait", [](const InFlight& self) { self.pending.wait(); }, waits)
      .def("done", [](const InFlight& self) { return self.pending.done(); });

  nb::class_<Group> type(module, "Group");
  type.def_prop_ro("rank", &Group::rank)
      .def_prop_ro("size", &Group::size)
      .def_prop_ro("is_member", &Group::is_member)
      .def_prop_ro("backend", &Group::backend)
      .def("world_rank", &Group::world_rank, "rank"_a)
      .def(
          "subgroup",
          [](const Group& self, const std::vector<int>& ranks) { return self.subgroup(ranks); },
          "ranks"_a, waits)
      .def(
          "split", [](const Group& self, int color, int key) { return self.split(color, key); },
          "color"_a, "key"_a = 0, waits);
  define_calls(type);
}

}  // namespace lockstep::python

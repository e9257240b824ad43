#include <bit>

#include <lockstep/base/detail/compute_stream.h>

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

/// Makes a call in its blocking or its asynchronous form.
template <auto Blocking, auto Async, class... Arguments>
std::optional<InFlight> call(const Group& group, Arrays& arrays, bool is_async,
                             const Arguments&... arguments) {
  Pending pending;
  {
    const Wait wait;
    if (!is_async) {
      (group.*Blocking)(arguments..., Group::Where());
      return std::nullopt;
    }
    pending = (group.*Async)(arguments..., Group::Where());
  }
  return InFlight(std::move(pending), std::move(arrays));
}

using Array = nb::handle;
using Op = std::string_view;

template <class Function, class... Names>
void define(nb::class_<Group>& type, const char* name, Function function, const Names&... names) {
  type.def(name, function, names..., nb::kw_only(), "async_op"_a = false);
}

template <auto Blocking, auto Async>
auto gather(const Group& group, Array x, Array out, int root, bool is_async) {
  Arrays arrays;
  return call<Blocking, Async>(group, arrays, is_async, arrays.in(x), arrays.out_parts(out), root);
}

template <auto Blocking, auto Async>
auto scatter(const Group& group, Array parts, Array out, int root, bool is_async) {
  Arrays arrays;
  return call<Blocking, Async>(group, arrays, is_async, arrays.in_parts(parts), arrays.out(out),
                               root);
}

template <auto Blocking, auto Async>
auto all_gather(const Group& group, Array x, Array out, bool is_async) {
  Arrays arrays;
  return call<Blocking, Async>(group, arrays, is_async, arrays.in(x), arrays.out_parts(out));
}

template <auto Blocking, auto Async>
auto reduce_scatter(const Group& group, Array parts, Array out, Op op, bool is_async) {
  Arrays arrays(op);
  const Buffer result = arrays.out(out);
  const ReduceOp reduction = arrays.op();
  return call<Blocking, Async>(group, arrays, is_async, arrays.in_parts(parts), result, reduction);
}

template <auto Blocking, auto Async>
auto all_to_all(const Group& group, Array parts, Array out, bool is_async) {
  Arrays arrays;
  return call<Blocking, Async>(group, arrays, is_async, arrays.in_parts(parts),
                               arrays.out_parts(out));
}

#define LOCKSTEP_BOTH_FORMS(name) &Group::name, &Group::name##_async

void define_calls_with_parts(nb::class_<Group>& type) {
  const auto x = "x"_a;
  const auto out = "out"_a;
  const auto parts = "parts"_a;
  const auto root = "root"_a;
  const auto op = "op"_a = "sum";
  define(type, "gather", gather<LOCKSTEP_BOTH_FORMS(gather)>, x, "out"_a.none(), root);
  define(type, "gatherv", gather<LOCKSTEP_BOTH_FORMS(gatherv)>, x, "out"_a.none(), root);
  define(type, "scatter", scatter<LOCKSTEP_BOTH_FORMS(scatter)>, "parts"_a.none(), out, root);
  define(type, "scatterv", scatter<LOCKSTEP_BOTH_FORMS(scatterv)>, "parts"_a.none(), out, root);
  define(type, "all_gather", all_gather<LOCKSTEP_BOTH_FORMS(all_gather)>, x, out);
  define(type, "all_gatherv", all_gather<LOCKSTEP_BOTH_FORMS(all_gatherv)>, x, out);
  define(type, "reduce_scatter", reduce_scatter<LOCKSTEP_BOTH_FORMS(reduce_scatter)>, parts, out,
         op);
  define(type, "reduce_scatterv", reduce_scatter<LOCKSTEP_BOTH_FORMS(reduce_scatterv)>, parts, out,
         op);
  define(type, "all_to_all", all_to_all<LOCKSTEP_BOTH_FORMS(all_to_all)>, parts, out);
  define(type, "all_to_allv", all_to_all<LOCKSTEP_BOTH_FORMS(all_to_allv)>, parts, out);
}

auto barrier(const Group& group, bool is_async) {
  Arrays none;
  return call<LOCKSTEP_BOTH_FORMS(barrier)>(group, none, is_async);
}

auto broadcast(const Group& group, Array x, int root, bool is_async) {
  Arrays arrays;
  return call<LOCKSTEP_BOTH_FORMS(broadcast)>(group, arrays, is_async, arrays.out(x), root);
}

auto all_reduce(const Group& group, Array x, Op op, bool is_async) {
  Arrays arrays(op);
  const Buffer values = arrays.out(x);
  return call<LOCKSTEP_BOTH_FORMS(all_reduce)>(group, arrays, is_async, values, arrays.op());
}

auto reduce(const Group& group, Array x, int root, Op op, bool is_async) {
  Arrays arrays(op);
  const Buffer values = arrays.out(x);
  return call<LOCKSTEP_BOTH_FORMS(reduce)>(group, arrays, is_async, values, root, arrays.op());
}

auto send_to(const Group& group, Array x, int to, bool is_async) {
  Arrays arrays;
  return call<LOCKSTEP_BOTH_FORMS(send)>(group, arrays, is_async, arrays.in(x), to);
}

auto recv_from(const Group& group, Array out, int source, bool is_async) {
  Arrays arrays;
  return call<LOCKSTEP_BOTH_FORMS(recv)>(group, arrays, is_async, arrays.out(out), source);
}

auto send_recv(const Group& group, Array x, int to, Array out, int source, bool is_async) {
  Arrays arrays;
  return call<LOCKSTEP_BOTH_FORMS(send_recv)>(group, arrays, is_async, arrays.in(x), to,
                                              arrays.out(out), source);
}

#undef LOCKSTEP_BOTH_FORMS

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
  define(type, "barrier", barrier);
  define(type, "broadcast", broadcast, "x"_a, "root"_a);
  define(type, "all_reduce", all_reduce, "x"_a, "op"_a = "sum");
  define(type, "reduce", reduce, "x"_a, "root"_a, "op"_a = "sum");
  define(type, "send", send_to, "x"_a, "to"_a);
  define(type, "recv", recv_from, "out"_a, "source"_a);
  define(type, "send_recv", send_recv, "x"_a, "to"_a, "out"_a, "source"_a);
  define_calls_with_parts(type);
}

}  // namespace lockstep::python

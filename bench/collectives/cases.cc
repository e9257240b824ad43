#include "bench/collectives/cases.h"

#include <array>
#include <vector>

#include <lockstep/comm/gpu.h>
#include <lockstep/tensor/ops.h>

#include "bench/timing.h"
#include "comm/errors.h"

namespace lockstep::bench {
namespace {

using Holds = Case::Holds;

double once(double /*n*/) { return 1; }
double all_but_own(double n) { return (n - 1) / n; }
double there_and_back(double n) { return 2 * (n - 1) / n; }

using G = const Group&;
using B = const Buffer&;

// clang-format off
constexpr std::array cases{
    Case{.name = "barrier", .holds = Holds::nothing, .bus_factor = once,
         .call = [](G group, B, B) { group.barrier(); }},
    Case{.name = "broadcast", .in_place = true, .holds = Holds::roots, .bus_factor = once,
         .call = [](G group, B, B x) { group.broadcast(x, 0); }},
    Case{.name = "reduce", .in_place = true, .only_root_gets = true, .holds = Holds::sum, .bus_factor = once,
         .call = [](G group, B, B x) { group.reduce(x, 0); }},
    Case{.name = "all_reduce", .in_place = true, .holds = Holds::sum, .bus_factor = there_and_back,
         .call = [](G group, B, B x) { group.all_reduce(x); }},
    Case{.name = "gather", .out_has_parts = true, .only_root_gets = true, .holds = Holds::rank_js, .bus_factor = all_but_own,
         .call = [](G group, B in, B out) { group.gather(in, out, 0); }},
    Case{.name = "scatter", .in_has_parts = true, .holds = Holds::roots_part_i, .bus_factor = all_but_own,
         .call = [](G group, B in, B out) { group.scatter(in, out, 0); }},
    Case{.name = "all_gather", .out_has_parts = true, .holds = Holds::rank_js, .bus_factor = all_but_own,
         .call = [](G group, B in, B out) { group.all_gather(in, out); }},
    Case{.name = "reduce_scatter", .in_has_parts = true, .holds = Holds::own_part_of_sum, .bus_factor = all_but_own,
         .call = [](G group, B in, B out) { group.reduce_scatter(in, out); }},
    Case{.name = "all_to_all", .in_has_parts = true, .out_has_parts = true, .holds = Holds::rank_js_part_i, .bus_factor = all_but_own,
         .call = [](G group, B in, B out) { group.all_to_all(in, out); }},
    Case{.name = "send_recv", .holds = Holds::previous_ranks, .bus_factor = once,
         .call = [](G group, B in, B out) {
           const int n = group.size();
           group.send_recv(in, (group.rank() + 1) % n, out, (group.rank() + n - 1) % n);
         }}};
// clang-format on

/// Small whole numbers, so that a sum is exact in any order.
float input(int rank, std::int64_t index) { return static_cast<float>((index % 1021) + rank); }

float expected(Holds holds, int rank, int ranks, std::int64_t index, std::int64_t part_length) {
  const auto j = static_cast<int>(index / part_length);
  const std::int64_t within = index % part_length;
  const std::int64_t in_part_i = (rank * part_length) + within;
  const auto sum_at = [&](std::int64_t at) {
    return static_cast<float>(ranks) * (input(0, at) + (static_cast<float>(ranks - 1) / 2));
  };
  switch (holds) {
    case Holds::sum:
      return sum_at(index);
    case Holds::own_part_of_sum:
      return sum_at(in_part_i);
    case Holds::rank_js:
      return input(j, within);
    case Holds::roots_part_i:
      return input(0, in_part_i);
    case Holds::rank_js_part_i:
      return input(j, in_part_i);
    case Holds::previous_ranks:
      return input((rank + ranks - 1) % ranks, index);
    default:
      return input(0, index);
  }
}

/// An ordinary vector and, for a job on GPUs, its copy there.
class Memory {
 public:
  Memory(std::int64_t length, Device device) : values(length) {
    if (device == Device::cuda) on_gpu_ = Tensor::empty({length}, device);
  }

  Buffer buffer() { return on_gpu_.elements() > 0 ? Buffer(on_gpu_) : Buffer(values); }
  void upload() { copy(View::of(values), View::of(buffer())); }
  void download() { copy(View::of(buffer()), View::of(values)); }

  std::vector<float> values;

 private:
  Tensor on_gpu_;
};

void run_checked(const Group& group, const Case& what, Memory& in, Memory& out) {
  std::ranges::fill(out.values, -1.0F);
  std::vector<float>& given = (what.in_place ? out : in).values;
  for (std::int64_t i = 0; i < std::ssize(given); ++i) given[i] = input(group.rank(), i);
  in.upload();
  out.upload();
  what.call(group, in.buffer(), out.buffer());
  out.download();

  if (what.only_root_gets && group.rank() != 0) return;
  const std::int64_t part_length = std::ssize(out.values) / (what.out_has_parts ? group.size() : 1);
  for (std::int64_t i = 0; i < std::ssize(out.values); ++i) {
    const float wanted = expected(what.holds, group.rank(), group.size(), i, part_length);
    if (out.values[i] == wanted) continue;
    detail::throw_error(ErrorKind::transport, "{} gave {} and not {}, in element {} of {}",
                        what.name, out.values[i], wanted, i, out.values.size());
  }
}

}  // namespace

std::span<const Case> all_cases() { return cases; }

Measurement measure(const Group& group, const Case& what, std::int64_t bytes) {
  constexpr std::int64_t width = sizeof(float);
  const int parts = what.in_has_parts || what.out_has_parts ? group.size() : 1;
  const std::int64_t part_length = bytes / width / parts;
  Memory in(what.in_place ? 0 : part_length * (what.in_has_parts ? parts : 1), group.device());
  Memory out(part_length * (what.out_has_parts ? parts : 1), group.device());
  const Buffer in_buffer = in.buffer();
  const Buffer out_buffer = out.buffer();

  run_checked(group, what, in, out);
  const auto largest = [&](double value) {
    group.all_reduce(value, ReduceOp::max);
    return value;
  };
  const auto settle = [&] {
    if (group.device() == Device::cuda) wait_for_gpu();
  };
  const double seconds =
      time_call([&] { what.call(group, in_buffer, out_buffer); }, largest, settle);
  run_checked(group, what, in, out);
  return {part_length * parts * width, seconds};
}

}  // namespace lockstep::bench

#include "programs/bench/cases.h"

#include <array>

#include <lockstep/base/gpu.h>
#include <lockstep/tensor/ops.h>

#include "programs/bench/timing.h"
#include "programs/common/input.h"

namespace lockstep::program {
namespace {

double once(double /*n*/) { return 1; }
double all_but_own(double n) { return (n - 1) / n; }
double there_and_back(double n) { return 2 * (n - 1) / n; }

/// Small whole numbers, so that a sum is exact in any order.
float input(int rank, std::int64_t index) { return static_cast<float>((index % 1021) + rank); }

float sum_of(int ranks, std::int64_t index) {
  return static_cast<float>(ranks) * (input(0, index) + (static_cast<float>(ranks - 1) / 2));
}

using G = const Group&;
using B = const Buffer&;
using P = const Place&;

// clang-format off
constexpr std::array cases{
    Case{.name = "barrier", .bus_factor = once, .call = [](G group, B, B) { group.barrier(); }},
    Case{.name = "broadcast", .in_place = true, .bus_factor = once,
         .call = [](G group, B, B x) { group.broadcast(x, 0); }, .expected = [](P p) { return input(0, p.index); }},
    Case{.name = "reduce", .in_place = true, .only_root_gets = true, .bus_factor = once,
         .call = [](G group, B, B x) { group.reduce(x, 0); }, .expected = [](P p) { return sum_of(p.ranks, p.index); }},
    Case{.name = "all_reduce", .in_place = true, .bus_factor = there_and_back,
         .call = [](G group, B, B x) { group.all_reduce(x); }, .expected = [](P p) { return sum_of(p.ranks, p.index); }},
    Case{.name = "gather", .out_has_parts = true, .only_root_gets = true, .bus_factor = all_but_own,
         .call = [](G group, B in, B out) { group.gather(in, out, 0); }, .expected = [](P p) { return input(p.part, p.index); }},
    Case{.name = "scatter", .in_has_parts = true, .bus_factor = all_but_own,
         .call = [](G group, B in, B out) { group.scatter(in, out, 0); }, .expected = [](P p) { return input(0, p.in_own_part); }},
    Case{.name = "all_gather", .out_has_parts = true, .bus_factor = all_but_own,
         .call = [](G group, B in, B out) { group.all_gather(in, out); }, .expected = [](P p) { return input(p.part, p.index); }},
    Case{.name = "reduce_scatter", .in_has_parts = true, .bus_factor = all_but_own,
         .call = [](G group, B in, B out) { group.reduce_scatter(in, out); }, .expected = [](P p) { return sum_of(p.ranks, p.in_own_part); }},
    Case{.name = "all_to_all", .in_has_parts = true, .out_has_parts = true, .bus_factor = all_but_own,
         .call = [](G group, B in, B out) { group.all_to_all(in, out); }, .expected = [](P p) { return input(p.part, p.in_own_part); }},
    Case{.name = "send_recv", .bus_factor = once,
         .call = [](G group, B in, B out) {
           const int n = group.size();
           group.send_recv(in, (group.rank() + 1) % n, out, (group.rank() + n - 1) % n);
         }, .expected = [](P p) { return input((p.rank + p.ranks - 1) % p.ranks, p.index); }}};
// clang-format on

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
    const std::int64_t index = i % part_length;
    const float wanted =
        what.expected({group.rank(), group.size(), static_cast<int>(i / part_length), index,
                       (group.rank() * part_length) + index});
    if (out.values[i] == wanted) continue;
    throw Error(ErrorKind::transport,
                fmt::format("{} gave {} and not {}, in element {} of {}", what.name, out.values[i],
                            wanted, i, out.values.size()));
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
      bench::time_call([&] { what.call(group, in_buffer, out_buffer); }, largest, settle);
  run_checked(group, what, in, out);
  return {part_length * parts * width, seconds};
}

}  // namespace lockstep::program

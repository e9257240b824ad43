// lockstep-bench: times every collective by size, and checks its results. The data is float32, and
// the root is rank 0.
#include <array>
#include <cctype>

#include <lockstep/base/gpu.h>
#include <lockstep/base/memory.h>
#include <lockstep/comm/comm.h>
#include <lockstep/tensor/ops.h>

#include "programs/bench/timing.h"
#include "programs/common/flag_values.h"

namespace lockstep::program {
namespace {

/// An element of a rank's output.
struct Place {
  int rank, ranks, part;
  std::int64_t index;        ///< Within its part.
  std::int64_t in_own_part;  ///< The same place in an input's part for this rank.
};

/// Sizes and bandwidths are as nccl-tests defines them. The size is that of the larger buffer.
struct Case {
  std::string_view name;
  bool in_has_parts;
  bool out_has_parts;
  bool in_place;
  bool only_root_gets;

  /// Bus bandwidth over algorithm bandwidth, among `n` ranks.
  double (*bus_factor)(double n);
  void (*call)(const Group& group, const Buffer& in, const Buffer& out);
  float (*expected)(const Place& place);  ///< Null if the call has no data.
};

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
constexpr std::array all_cases{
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

void print(const Group& world, const Case& what, std::int64_t bytes, double seconds, bool json) {
  const double microseconds = 1e6 * seconds;
  const double algorithm = static_cast<double>(bytes) / seconds / 1e9;
  const double bus = algorithm * what.bus_factor(world.size());
  if (!json) {
    fmt::print("{:<16}{:>12}{:>14.2f}{:>16.2f}{:>10.2f}\n", what.name, bytes, microseconds,
               algorithm, bus);
    return;
  }
  fmt::print(
      R"({{"op":"{}","backend":"{}","device":"{}","world_size":{},"bytes":{},)"
      R"("microseconds":{:.6g},"algorithm_gb_per_second":{:.6g},"bus_gb_per_second":{:.6g}}})"
      "\n",
      what.name, world.backend(), to_string(world.device()), world.size(), bytes, microseconds,
      algorithm, bus);
}

/// A collective. Throws Error if the call gives a wrong result, before or after it is timed.
void measure(const Group& group, const Case& what, std::int64_t bytes, bool json) {
  constexpr std::int64_t width = sizeof(float);
  const int parts = what.in_has_parts || what.out_has_parts ? group.size() : 1;
  const std::int64_t part_length = bytes / width / parts;  // Rounded down to whole elements.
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
  if (group.rank() == 0) print(group, what, part_length * parts * width, seconds, json);
}

std::int64_t parse_size(const std::string& text) {
  const std::size_t unit =
      text.empty() ? std::string::npos
                   : std::string_view("KMG").find(static_cast<char>(std::toupper(text.back())));
  const bool has_unit = unit != std::string::npos;
  const int shift = has_unit ? 10 * static_cast<int>(unit + 1) : 0;
  const auto number = number_in<std::int64_t>(text.substr(0, text.size() - (has_unit ? 1 : 0)));
  const MemoryLimit limit = lowest_memory_limit();
  const auto most = static_cast<std::int64_t>(limit.bytes / 2);
  if (!number || *number < 0 || *number > (most >> shift)) {
    bad_input("--bytes must be sizes such as 4, 64K or 1M, up to half of {}, not '{}'", limit.name,
              text);
  }
  return *number << shift;
}

struct Flags : FlagValues {
  std::vector<Case> cases;
  std::vector<std::int64_t> sizes;
};

Flags parse_flags(int argc, char** argv) {
  std::array<std::string_view, all_cases.size()> names;
  std::ranges::transform(all_cases, names.begin(), &Case::name);
  const std::string listed = fmt::format("{}", fmt::join(names, ", "));
  const std::vector<Flag> known{
      {"Timing", "--ops", "NAME,NAME", "", "Some of " + listed + " (default: all)"},
      {"Timing", "--bytes", "N,N", "4,64,1K,16K,256K,4M,64M", "Sizes of the larger buffer"},
      {"Timing", "--json", "", "", "Print a line of JSON for each result"}};
  const char* const purpose = "Times collectives on float32, and checks their results.";
  Flags flags{FlagValues("lockstep-bench", purpose, known, argc, argv)};
  if (!flags.help().empty()) return flags;

  if (!flags.has("--ops")) flags.cases.assign(all_cases.begin(), all_cases.end());
  for (const std::string& name : flags.names("--ops")) {
    const auto found = std::ranges::find(all_cases, name, &Case::name);
    if (found == all_cases.end()) bad_input("--ops must be among {}, not '{}'", listed, name);
    flags.cases.push_back(*found);
  }
  std::ranges::transform(flags.names("--bytes"), std::back_inserter(flags.sizes), parse_size);
  if (flags.cases.empty() || flags.sizes.empty())
    bad_input("--ops and --bytes need at least one value");
  return flags;
}

void measure_all(const Group& world, const Flags& flags) {
  const bool json = flags.is_on("--json");
  if (world.rank() == 0) std::ranges::for_each(flags.repeats({"--ops", "--bytes"}), print_warning);
  if (world.rank() == 0 && !json) {
    fmt::print("world size {}, {}, {}\n{:<16}{:>12}{:>14}{:>16}{:>10}\n", world.size(),
               world.backend(), to_string(world.device()), "op", "bytes", "microseconds",
               "algorithm GB/s", "bus GB/s");
  }
  for (const Case& what : flags.cases) {
    for (const std::int64_t bytes :
         what.expected != nullptr ? flags.sizes : std::vector<std::int64_t>{0})
      measure(world, what, bytes, json);
  }
}

}  // namespace
}  // namespace lockstep::program

int main(int argc, char** argv) {
  using namespace lockstep;
  program::Flags flags;
  JobOptions job;
  try {
    flags = program::parse_flags(argc, argv);
    if (!flags.help().empty()) {
      program::print_result(flags.help());
      return 0;
    }
    job.device = flags.device();
  } catch (const std::exception& error) {
    return refuse({ErrorKind::input, error.what()});
  }
  return run(argc, argv, [&](Group& world) { program::measure_all(world, flags); }, job);
}

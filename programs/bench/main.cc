// lockstep-bench: times every collective by size, and checks its results.
#include <algorithm>
#include <cctype>
#include <cstdio>

#include <lockstep/base/memory.h>
#include <lockstep/comm/comm.h>

#include "programs/bench/cases.h"
#include "programs/common/flag_values.h"

namespace lockstep::program {
namespace {

struct Flags {
  std::optional<std::string> help;
  std::optional<Device> device;
  std::vector<Case> cases;
  std::vector<std::int64_t> sizes;
  bool json = false;
  std::vector<std::string> warnings;
};

std::string names_of_cases() {
  std::vector<std::string_view> names;
  for (const Case& known : all_cases()) names.push_back(known.name);
  return fmt::format("{}", fmt::join(names, ", "));
}

Case parse_case(const std::string& name) {
  const auto found = std::ranges::find(all_cases(), name, &Case::name);
  if (found == all_cases().end())
    bad_input("--ops must be among {}, not '{}'", names_of_cases(), name);
  return *found;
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

Flags parse_flags(int argc, char** argv) {
  const std::vector<Flag> known{
      {"Timing", "--ops", "NAME,NAME", "", "Some of " + names_of_cases() + " (default: all)"},
      {"Timing", "--bytes", "N,N", "4,64,1K,16K,256K,4M,64M", "Sizes of the larger buffer"},
      {"Timing", "--json", "", "", "Print a line of JSON for each result"}};
  const FlagValues values("lockstep-bench",
                          "Times collectives on float32, and checks their results.", known, argc,
                          argv);
  if (!values.help().empty()) return {.help = values.help()};

  Flags flags{.device = values.device(),
              .json = values.is_on("--json"),
              .warnings = values.repeats({"--ops", "--bytes"})};
  if (!values.has("--ops")) flags.cases.assign(all_cases().begin(), all_cases().end());
  std::ranges::transform(values.names("--ops"), std::back_inserter(flags.cases), parse_case);
  std::ranges::transform(values.names("--bytes"), std::back_inserter(flags.sizes), parse_size);
  if (flags.cases.empty() || flags.sizes.empty())
    bad_input("--ops and --bytes need at least one value");
  return flags;
}

void print(const Group& world, const Case& what, const Measurement& result, bool json) {
  const double microseconds = 1e6 * result.seconds;
  const double algorithm = static_cast<double>(result.bytes) / result.seconds / 1e9;
  const double bus = algorithm * what.bus_factor(world.size());
  if (!json) {
    fmt::print("{:<16}{:>12}{:>14.2f}{:>16.2f}{:>10.2f}\n", what.name, result.bytes, microseconds,
               algorithm, bus);
    return;
  }
  fmt::print(
      R"({{"op":"{}","backend":"{}","device":"{}","world_size":{},"bytes":{},)"
      R"("microseconds":{:.6g},"algorithm_gb_per_second":{:.6g},"bus_gb_per_second":{:.6g}}})"
      "\n",
      what.name, world.backend(), to_string(world.device()), world.size(), result.bytes,
      microseconds, algorithm, bus);
}

void measure_all(const Group& world, const Flags& flags) {
  if (world.rank() == 0) std::ranges::for_each(flags.warnings, print_warning);
  if (world.rank() == 0 && !flags.json) {
    fmt::print("world size {}, {}, {}\n{:<16}{:>12}{:>14}{:>16}{:>10}\n", world.size(),
               world.backend(), to_string(world.device()), "op", "bytes", "microseconds",
               "algorithm GB/s", "bus GB/s");
  }
  for (const Case& what : flags.cases) {
    const bool has_data = what.expected != nullptr;
    for (const std::int64_t bytes : has_data ? flags.sizes : std::vector<std::int64_t>{0}) {
      const Measurement result = measure(world, what, bytes);
      if (world.rank() == 0) print(world, what, result, flags.json);
    }
  }
}

}  // namespace
}  // namespace lockstep::program

int main(int argc, char** argv) {
  lockstep::program::Flags flags;
  try {
    flags = lockstep::program::parse_flags(argc, argv);
    if (flags.help) lockstep::program::print_result(*flags.help);
  } catch (const std::exception& error) {
    return lockstep::refuse({lockstep::ErrorKind::input, error.what()});
  }
  if (flags.help) return 0;
  return lockstep::run(
      argc, argv, [&](lockstep::Group& world) { lockstep::program::measure_all(world, flags); },
      {.device = flags.device});
}

// lockstep-bench: times every collective by size, and checks its results.
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cstdio>

#include <cxxopts.hpp>
#include <fmt/ranges.h>

#include <lockstep/comm/comm.h>
#include <lockstep/comm/version.h>

#include "bench/collectives/cases.h"
#include "comm/errors.h"
#include "comm/text.h"

namespace lockstep::bench {
namespace {

using detail::bad_input;

struct Flags {
  std::optional<std::string> help;
  std::optional<Device> device;
  std::vector<Case> cases;
  std::vector<std::int64_t> sizes;
  bool json = false;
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
  const auto number =
      detail::parse_number<std::int64_t>(text.substr(0, text.size() - (has_unit ? 1 : 0)));
  const std::int64_t most = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 2;
  if (!number || *number < 0 || *number > (most >> shift)) {
    bad_input(
        "--bytes must be sizes such as 4, 64K or 1M, up to half of this host's memory, not '{}'",
        text);
  }
  return *number << shift;
}

Flags parse_flags(int argc, char** argv) try {
  const auto text = [] { return cxxopts::value<std::string>(); };
  const auto list = [] { return cxxopts::value<std::vector<std::string>>(); };
  cxxopts::Options options("lockstep-bench",
                           "Times collectives on float32, and checks their results.\n");
  // clang-format off
  options.set_width(100).add_options()
      ("world-size", "How many ranks to start (default: one for each GPU, or for each core up to 8)", text(), "N")
      ("backend", fmt::format("{} or auto (default: auto)", fmt::join(available_backends(), ", ")), text(), "NAME")
      ("device", "Where the buffers are: cpu or cuda (default: cuda under nccl, else cpu)", text(), "NAME")
      ("timeout", "The most seconds that one call may take (default: 1800)", text(), "S")
      ("ops", "Some of " + names_of_cases() + " (default: all)", list(), "NAME,NAME")
      ("bytes", "Sizes of the larger buffer", list()->default_value("4,64,1K,16K,256K,4M,64M"), "N,N")
      ("json", "Print a line of JSON for each result")
      ("version", "Show the version, and the backends that are built in")
      ("h,help", "Show this");
  // clang-format on
  const cxxopts::ParseResult parsed = options.parse(argc, argv);
  if (parsed.count("version") > 0) return {.help = describe_build()};
  if (parsed.count("help") > 0) return {.help = options.help()};
  if (!parsed.unmatched().empty())
    bad_input("'{}' belongs to no flag; see --help", parsed.unmatched().front());

  Flags flags{.json = parsed["json"].as<bool>()};
  if (parsed.count("device") > 0) {
    const auto name = parsed["device"].as<std::string>();
    if (name != "cpu" && name != "cuda") bad_input("--device must be cpu or cuda, not '{}'", name);
    flags.device = name == "cuda" ? Device::cuda : Device::cpu;
  }
  if (parsed.count("ops") == 0) {
    flags.cases.assign(all_cases().begin(), all_cases().end());
  } else {
    std::ranges::transform(parsed["ops"].as<std::vector<std::string>>(),
                           std::back_inserter(flags.cases), parse_case);
  }
  std::ranges::transform(parsed["bytes"].as<std::vector<std::string>>(),
                         std::back_inserter(flags.sizes), parse_size);
  if (flags.cases.empty() || flags.sizes.empty())
    bad_input("--ops and --bytes need at least one value");
  return flags;
} catch (const cxxopts::exceptions::exception& error) {
  bad_input("{}; see --help", error.what());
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
  if (world.rank() == 0 && !flags.json) {
    fmt::print("world size {}, {}, {}\n{:<16}{:>12}{:>14}{:>16}{:>10}\n", world.size(),
               world.backend(), to_string(world.device()), "op", "bytes", "microseconds",
               "algorithm GB/s", "bus GB/s");
  }
  for (const Case& what : flags.cases) {
    const bool has_data = what.holds != Case::Holds::nothing;
    for (const std::int64_t bytes : has_data ? flags.sizes : std::vector<std::int64_t>{0}) {
      const Measurement result = measure(world, what, bytes);
      if (world.rank() == 0) print(world, what, result, flags.json);
    }
  }
}

}  // namespace
}  // namespace lockstep::bench

int main(int argc, char** argv) {
  lockstep::bench::Flags flags;
  try {
    flags = lockstep::bench::parse_flags(argc, argv);
  } catch (const lockstep::Error& error) {
    return lockstep::refuse(error);
  }
  if (flags.help) return std::fputs(flags.help->c_str(), stdout) < 0 ? 1 : 0;
  return lockstep::run(argc, argv,
                       [&](lockstep::Group& world) { lockstep::bench::measure_all(world, flags); },
                       {.device = flags.device});
}

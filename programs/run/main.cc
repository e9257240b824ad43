// lockstep-run: starts a program as the ranks of a job on this host.
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include <lockstep/comm/launch.h>
#include <lockstep/comm/version.h>

#include "programs/common/input.h"

namespace lockstep::program {
namespace {

constexpr const char* help = R"(Starts PROGRAM as the ranks of a Lockstep job on this host.

Usage:
  lockstep-run [OPTIONS] PROGRAM [ARGUMENTS...]

Options:
  -n, --world-size N  How many ranks (default: one for each GPU, or for each core up to 8)
      --backend NAME  What moves the data (default: the program's choice)
      --timeout S     The most seconds that one call may take (default: the program's choice)
      --replace-gloo  Give Lockstep to a PyTorch script that asks for Gloo
      --version       Show the version, and the backends that are built in
  -h, --help          Show this

Each rank finds its number in LOCKSTEP_RANK, and their count in LOCKSTEP_WORLD_SIZE. It also gets
RANK, MASTER_PORT and the rest of what torchrun sets, so a PyTorch script runs unchanged.
Rank 0 gets the standard input. Output is passed on a whole line at a time.
Exit status: 0 done, 1 failed, 2 bad flags or input, 128+N stopped by signal N.
)";

/// Every Python that the ranks start, and those that they start in turn, will run python/'s file.
void replace_gloo(LaunchPlan& plan) {
  namespace fs = std::filesystem;
  const fs::path folder =
      fs::read_symlink("/proc/self/exe").parent_path().parent_path() / "share/lockstep/python";
  if (!fs::exists(folder / "sitecustomize.py"))
    bad_input("--replace-gloo needs the folder {}, which comes with lockstep-run", folder.string());
  const std::string others = std::getenv("PYTHONPATH") != nullptr ? std::getenv("PYTHONPATH") : "";
  plan.environment["PYTHONPATH"] = folder.string() + (others.empty() ? "" : ":" + others);
  plan.environment["LOCKSTEP_REPLACE_GLOO"] = "1";
}

// By hand, because everything from the program's name on belongs to the program.
int run_program(int argc, char** argv) {
  std::map<std::string, std::string> flags;
  int next = 1;
  for (; next < argc && argv[next][0] == '-'; ++next) {
    const std::string argument = argv[next];
    if (argument == "--") {
      ++next;
      break;
    }
    if (argument == "-h" || argument == "--help" || argument == "--version") {
      print_result(argument == "--version" ? describe_build() : help);
      return 0;
    }
    if (argument == "--replace-gloo") {
      flags[argument];
      continue;
    }
    const std::size_t name_end = argument.starts_with("--") ? argument.find('=') : 2;
    const std::string name = argument.substr(0, name_end);
    if (name != "-n" && name != "--world-size" && name != "--backend" && name != "--timeout")
      bad_input("there is no option {}; see --help", name);
    std::string& value = flags[name == "-n" ? "--world-size" : name];
    const std::string earlier = value;
    if (name != argument) {
      value = argument.substr(name.size() + (argument[name.size()] == '=' ? 1 : 0));
    } else if (next + 1 < argc) {
      value = argv[++next];
    } else {
      bad_input("{} needs a value", name);
    }
    if (!earlier.empty() && earlier != value) print_warning(given_twice(name, value, earlier));
  }
  if (next == argc) bad_input("name a program to start, as in: lockstep-run -n 4 ./program");

  LaunchPlan plan{argv[next], {argv + next, argv + argc}, world_size_for(flags)};
  plan.like_torchrun = true;
  if (flags.contains("--backend")) plan.environment["LOCKSTEP_BACKEND"] = flags["--backend"];
  if (flags.contains("--timeout")) plan.environment["LOCKSTEP_TIMEOUT"] = flags["--timeout"];
  if (flags.contains("--replace-gloo")) replace_gloo(plan);
  return launch_job(plan).status;
}

}  // namespace
}  // namespace lockstep::program

int main(int argc, char** argv) {
  try {
    return lockstep::program::run_program(argc, argv);
  } catch (const lockstep::Error& error) {
    std::fprintf(stderr, "%s: %s\n", program_invocation_short_name,
                 lockstep::printable(error.what()).c_str());
    return error.kind() == lockstep::ErrorKind::input ? 2 : 1;
  }
}

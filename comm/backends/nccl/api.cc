#include "comm/backends/nccl/api.h"

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <utility>

#include <fmt/format.h>

#include "base/os/process.h"
#include "comm/backends/choice.h"
#include "comm/net/sockets.h"

namespace lockstep::detail {
namespace {

/// The user's value for one of NCCL's variables. It may also stand in one of NCCL's two files of
/// settings, and a variable set by Lockstep would hide it there.
std::optional<std::string> users_value(const std::string& name) {
  if (auto value = variable(name.c_str())) return value;
  const std::string own_file =
      variable("NCCL_CONF_FILE").value_or(variable("HOME").value_or("") + "/.nccl.conf");
  for (const std::string& path : {own_file, std::string("/etc/nccl.conf")}) {
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);)
      if (line.starts_with(name + "=")) return line.substr(name.size() + 1);
  }
  return std::nullopt;
}

void set_default(const char* name, const std::string& value) {
  setenv(name, users_value(name).value_or(value).c_str(), 1);
}

/// By default NCCL refuses two ranks on one GPU. Returns the variable that gets them past that.
const char* allow_shared_gpus(int rank) {
  const char* const own_switch = "NCCL_MULTI_RANK_GPU_ENABLE";
  setenv("NCCL_MNNVL_ENABLE", "0", 1);  // NVLink between hosts cannot work with either way.
  if (nccl_version() >= NCCL_VERSION(2, 30, 0) && users_value(own_switch) != "0") {
    setenv(own_switch, "1", 1);
    setenv("NCCL_NVLS_ENABLE", "0", 1);  // With 1, NCCL would refuse after all.
    set_default("NCCL_MAX_CTAS", "2");   // NCCL hangs if the ranks together ask too much of a GPU.
    return own_switch;
  }
  // Each rank poses as a host of its own, so NCCL connects the ranks by sockets.
  setenv("NCCL_HOSTID", fmt::format("lockstep-rank-{}", rank).c_str(), 1);
  setenv("NCCL_NET", "Socket", 1);
  return "NCCL_HOSTID";
}

std::string share_gpus(const BackendSetup& setup, int gpus) {
  const char* const way = allow_shared_gpus(setup.rank);
  const std::string situation =
      fmt::format("{} ranks share {} {}", setup.world_size, gpus, gpus == 1 ? "GPU" : "GPUs");
  if (setup.rank == 0) print_warning(situation + "; that is for correctness, not for speed");
  return fmt::format(
      "\n{} by way of {}, and NVIDIA does not promise that this works. Gloo can share a GPU, so "
      "run this, with your other flags:\n  trainer --world-size {} --backend gloo --device cuda",
      situation, way, setup.world_size);
}

/// To connect two GPUs of one host directly, NCCL maps the memory of one into the other's process.
/// That fails if a scheduler has shut each process out of the other's GPU.
std::string advise_on_hidden_gpus(int local_ranks) {
  if (gpu_count() >= local_ranks) return "";
  return fmt::format(
      "\nThis rank sees only {} of the {} GPUs that its host's ranks use, as under Slurm's "
      "--gpus-per-task. NCCL may then be unable to connect them. Ask for --gpus-per-node={} "
      "instead, or set NCCL_P2P_DISABLE=1, which is slower.",
      gpu_count(), local_ranks, local_ranks);
}

/// NCCL can take about 32 MiB of /dev/shm for each rank and communicator, and Docker gives 64.
std::string advise_on_shared_memory(int local_ranks) {
  std::error_code error;
  const std::uintmax_t mib = std::filesystem::space("/dev/shm", error).available >> 20;
  if (error || mib >= std::uintmax_t{64} * local_ranks) return "";
  return fmt::format(
      "\n/dev/shm has only {} MiB free, and NCCL may need more. In Docker, pass --shm-size=1g.",
      mib);
}

}  // namespace

const NcclApi& nccl() {
  static const NcclApi* const api = [] {
    // NCCL prints its log to the stream that `stdout` names while the library loads, and there it
    // would mix with the program's results. NCCL_DEBUG_FILE=/dev/stderr is no cure: it empties a
    // file that standard error is sent to, and NCCL_DEBUG=VERSION ignores it.
    std::FILE* const results = std::exchange(stdout, stderr);
    const auto* const loaded = new NcclApi;
    stdout = results;
    return loaded;
  }();
  return *api;
}

int nccl_version() {
  int version = 0;
  return nccl().ncclGetVersion(&version) == ncclSuccess ? version : 0;
}

std::optional<std::string> why_no_nccl() {
  if (const auto& problem = nccl().library.problem()) {
    return fmt::format(
        "NCCL cannot be loaded ({}); install it, or add its folder to LD_LIBRARY_PATH", *problem);
  }
  // Earlier ones keep a call's state in its thread, which is gone when the watchdog finalizes.
  const int version = nccl_version();
  if (version >= NCCL_VERSION(2, 27, 0)) return std::nullopt;
  return fmt::format("this NCCL is version {}.{}, and 2.27 or later is needed", version / 10000,
                     version % 10000 / 100);
}

std::string describe_nccl_error(ncclResult_t result) {
  const std::string_view logged = nccl().ncclGetLastError(nullptr);
  return fmt::format("NCCL: {}{}{}", nccl().ncclGetErrorString(result), logged.empty() ? "" : ": ",
                     logged);
}

// Left alone, NCCL takes the first interface that it likes, even a bridge that leads nowhere.
void choose_nccl_interface(const std::string& address) {
  const std::optional<std::string> interface =
      is_loopback(address) ? "lo" : interface_with(address);
  if (!interface || users_value("NCCL_SOCKET_IFNAME")) return;
  // Without the "=", "eth1" would match "eth10" too.
  setenv("NCCL_SOCKET_IFNAME", ("=" + *interface).c_str(), 1);
  // NCCL prefers an interface's IPv4 address, and never takes ::1.
  if (address.find(':') != std::string::npos && !is_loopback(address))
    set_default("NCCL_SOCKET_FAMILY", "AF_INET6");
}

NcclCircumstances configure_nccl(const BackendSetup& setup) {
  unsetenv("NCCL_COMM_ID");              // It would give every communicator the same id.
  setenv("NCCL_COMM_BLOCKING", "0", 1);  // A blocking communicator cannot be aborted safely.
  choose_nccl_interface(setup.address);
  const int gpus = setup.count_gpus();
  const bool share = gpus < setup.world_size;
  return {share, advise_on_shared_memory(setup.local_size) +
                     (share ? share_gpus(setup, gpus) : advise_on_hidden_gpus(setup.local_size))};
}

}  // namespace lockstep::detail

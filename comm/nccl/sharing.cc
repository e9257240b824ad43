#include "comm/nccl/sharing.h"

#include <cstdlib>

#include <fmt/format.h>

#include "comm/console.h"
#include "comm/gpu/roll_call.h"

namespace lockstep::detail {

std::string share_gpus_if_needed(const BackendSetup& setup) {
  const int gpus = count_gpus_of_job(setup);
  if (gpus == setup.world_size) return "";

  setenv("NCCL_HOSTID", fmt::format("lockstep-rank-{}", setup.rank).c_str(), 1);
  setenv("NCCL_NET", "Socket", 1);
  setenv("NCCL_MNNVL_ENABLE", "0", 1);  // Several hosts would start a search for NVLink among them.

  const std::string situation =
      fmt::format("{} ranks share {} {}", setup.world_size, gpus, gpus == 1 ? "GPU" : "GPUs");
  if (setup.rank == 0) print_warning(situation + "; that is for correctness, not for speed");
  return fmt::format(
      "\n{}, which NCCL does not support. Gloo takes GPU buffers too: run the trainer with "
      "--backend gloo --device cuda.",
      situation);
}

}  // namespace lockstep::detail

// Starts the real NCCL as a rank at the given address would, as far as that goes without a GPU.
#include <cstdio>

#include "comm/backends/nccl/api.h"

int main(int /*argc*/, char** argv) {
  using namespace lockstep::detail;
  choose_nccl_interface(argv[1]);
  ncclUniqueId id{};
  std::puts(nccl().ncclGetUniqueId(&id) == ncclSuccess ? "made an id" : "failed");
}

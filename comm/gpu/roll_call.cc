#include "comm/gpu/roll_call.h"

#include "comm/gpu/runtime.h"
#include "comm/net/sockets.h"

namespace lockstep::detail {

// By where they are plugged in, since a scheduler may show each rank another GPU as its number 0.
int count_gpus_of_job(const BackendSetup& setup) {
  const bool is_first_on_its_gpu =
      !gpu::why_absent() && setup.store.add("gpu/" + host_name() + "/" + gpu::bus_id(), 1) == 1;
  return setup.count_ranks("gpus", is_first_on_its_gpu);
}

}  // namespace lockstep::detail

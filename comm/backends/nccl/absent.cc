#include <stdexcept>

#include "comm/backends/choice.h"

namespace lockstep::detail {

const bool nccl_is_built_in = false;

std::optional<std::string> why_no_nccl() {
  return "this build has no NCCL; install its headers and build again";
}

std::unique_ptr<Backend> make_nccl_backend(const BackendSetup& /*setup*/) {
  throw std::logic_error("this build has no NCCL");
}

}  // namespace lockstep::detail

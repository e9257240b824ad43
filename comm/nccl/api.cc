#include "comm/nccl/api.h"

#include <fmt/format.h>

#include "comm/nccl/nccl_backend.h"

namespace lockstep::detail {

const NcclApi& nccl() {
  static const NcclApi& api = *new NcclApi;
  return api;
}

std::optional<std::string> why_no_nccl() {
  if (const auto& problem = nccl().library.problem()) {
    return fmt::format(
        "NCCL cannot be loaded ({}); install it, or add its folder to LD_LIBRARY_PATH", *problem);
  }
  // Earlier ones keep a call's state in its thread, which is gone when the watchdog finalizes.
  constexpr int oldest = NCCL_VERSION(2, 26, 0);
  int version = 0;
  if (nccl().ncclGetVersion(&version) == ncclSuccess && version >= oldest) return std::nullopt;
  return fmt::format("this NCCL is version {}.{}, and 2.26 or later is needed", version / 10000,
                     version % 10000 / 100);
}

std::string describe_nccl_error(ncclResult_t result) {
  const std::string_view logged = nccl().ncclGetLastError(nullptr);
  return fmt::format("NCCL: {}{}{}", nccl().ncclGetErrorString(result), logged.empty() ? "" : ": ",
                     logged);
}

}  // namespace lockstep::detail

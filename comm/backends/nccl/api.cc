#include "comm/backends/nccl/api.h"

#include <cstdio>
#include <utility>

#include <fmt/format.h>

#include "comm/backends/choice.h"

namespace lockstep::detail {

const NcclApi& nccl() {
  static const NcclApi& api = []() -> const NcclApi& {
    // NCCL prints its log to the stream that `stdout` names while the library loads, and there it
    // would mix with the program's results. NCCL_DEBUG_FILE=/dev/stderr is no cure: it empties a
    // file that standard error is sent to, and NCCL_DEBUG=VERSION ignores it.
    std::FILE* const results = std::exchange(stdout, stderr);
    const auto* const loaded = new NcclApi;
    stdout = results;
    return *loaded;
  }();
  return api;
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

}  // namespace lockstep::detail

// The build picks nccl_backend.cc, or absent.cc if it has no NCCL.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "comm/backend.h"

namespace lockstep::detail {

/// Whether this build has the backend.
extern const bool nccl_is_built_in;

/// Loads NCCL, and says why not if that fails.
std::optional<std::string> why_no_nccl();

/// Collectives between GPUs, on one host or many.
std::unique_ptr<Backend> make_nccl_backend(const BackendSetup& setup);

}  // namespace lockstep::detail

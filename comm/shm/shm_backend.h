#pragma once

#include <memory>
#include <string>

#include "comm/backend.h"

namespace lockstep::detail {

/// Collectives through shared memory, on one host. Every rank calls this. If they cannot share
/// memory, all get null and the same `problem`.
std::unique_ptr<Backend> make_shm_backend(const BackendSetup& setup, std::string& problem);

}  // namespace lockstep::detail

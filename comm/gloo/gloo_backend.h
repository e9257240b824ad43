#pragma once

#include <memory>

#include "comm/backend.h"

namespace lockstep::detail {

/// Collectives over TCP, on one host or many.
std::unique_ptr<Backend> make_gloo_backend(const BackendSetup& setup);

}  // namespace lockstep::detail

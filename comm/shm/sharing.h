#pragma once

#include <memory>
#include <string>

#include "comm/backend.h"
#include "comm/shm/region.h"

namespace lockstep::detail::shm {

/// Every rank calls this. Rank 0 makes the region and hands it over a Unix socket, to the same user
/// only; reaching that socket is what being on one host means. Either all ranks get the region, or
/// all get null and the same `problem`.
std::unique_ptr<Region> share_region(const BackendSetup& setup, std::string& problem);

}  // namespace lockstep::detail::shm

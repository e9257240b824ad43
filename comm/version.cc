#include <fmt/ranges.h>

#include <lockstep/comm/job.h>
#include <lockstep/comm/version.h>

namespace lockstep {

std::string describe_build() {
  return fmt::format("Lockstep {}.{}.{}\nbackends: {}\ndevices: {}\n", LOCKSTEP_VERSION_MAJOR,
                     LOCKSTEP_VERSION_MINOR, LOCKSTEP_VERSION_PATCH,
                     fmt::join(available_backends(), ", "), LOCKSTEP_DEVICES);
}

}  // namespace lockstep

#pragma once

#include <sys/mman.h>

#include <cstdlib>
#include <string>
#include <string_view>

#include <lockstep/comm/error.h>

#include "comm/console.h"
#include "comm/net/descriptor.h"

namespace lockstep::fuzz {

/// Calls `read` with the path of a file that holds `bytes`. It may refuse them as bad input; any
/// other exception is a finding.
template <class Read>
void read_as_file(std::string_view bytes, Read read) {
  const detail::Descriptor file(memfd_create("fuzz", MFD_CLOEXEC));
  if (!detail::write_fully(file.get(), bytes)) std::abort();
  try {
    read("/proc/self/fd/" + std::to_string(file.get()));
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::input) throw;
  }
}

}  // namespace lockstep::fuzz

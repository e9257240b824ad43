#include "trainers/data/source.h"

#include <unistd.h>

#include "comm/errors.h"

namespace lockstep::detail {

std::string Source::read_string(std::size_t most_bytes) {
  std::string bytes(most_bytes, '\0');
  bytes.resize(read(bytes.data(), bytes.size()));
  return bytes;
}

void Source::refuse(std::string_view problem) const { bad_input("{} {}", name_, problem); }

std::uint64_t most_data_bytes() { return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 3; }

}  // namespace lockstep::detail

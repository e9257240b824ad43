#include "trainers/data/source.h"

#include <unistd.h>

#include <algorithm>

#include "comm/errors.h"

namespace lockstep::detail {

std::string Source::read_string(std::size_t most_bytes) {
  // It grows with what is there, so that a short file costs little.
  std::string bytes;
  for (std::size_t room = 4096;; room *= 8) {
    const std::size_t held = bytes.size();
    const std::size_t wanted = std::min(room, most_bytes);
    bytes.resize(wanted);
    bytes.resize(held + read(bytes.data() + held, wanted - held));
    if (bytes.size() < wanted || wanted == most_bytes) return bytes;
  }
}

void Source::refuse(std::string_view problem) const { bad_input("{} {}", name_, problem); }

std::uint64_t most_data_bytes() { return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 3; }

}  // namespace lockstep::detail

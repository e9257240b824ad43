#include <array>

#include <lockstep/base/error.h>

namespace lockstep {

std::string_view to_string(ErrorKind kind) {
  constexpr std::array names{"input",     "argument",  "missing",  "diverged", "gpu",
                             "storage",   "startup",   "mismatch", "deadlock", "finished",
                             "exception", "exited",    "killed",   "vanished", "unresponsive",
                             "timeout",   "transport", "stopped"};
  return names.at(static_cast<std::size_t>(kind));
}

}  // namespace lockstep

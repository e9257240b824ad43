#pragma once

#include <string>
#include <vector>

#include <lockstep/base/buffer.h>

namespace lockstep::testing {

/// A backend, and where the buffers that it is given are.
struct Arrangement {
  std::string backend;
  Device device;
};

/// The program that links these suites defines it.
std::vector<Arrangement> setups_under_test();

/// Those that are tried on host buffers.
inline std::vector<std::string> backends_under_test() {
  std::vector<std::string> backends;
  for (const Arrangement& setup : setups_under_test()) {
    if (setup.device == Device::cpu) backends.push_back(setup.backend);
  }
  return backends;
}

}  // namespace lockstep::testing

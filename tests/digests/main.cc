// Prints the pinned runs' digests, and fails if one differs. With an argument it skips the long
// one.
#include <iostream>

#include <lockstep/tensor/ops.h>

#include "tests/digests/cases.h"

int main(int argc, char** /*argv*/) try {
  using namespace lockstep;
  std::cout << "vector instructions: " << vector_instructions() << "\n";
  std::vector<testing::PinnedDigest> digests = testing::small_digests(Device::cpu);
  if (argc == 1) digests.push_back(testing::readme_run(Device::cpu));
  int status = 0;
  for (const auto& [name, expected, found] : digests) {
    std::cout << found << (found == expected ? "" : ", NOT " + expected) << "  " << name << "\n";
    if (found != expected) status = 1;
  }
  return status;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 2;
}

#include <iostream>

#include "base/gpu/runtime.h"
#include "tests/backends/setups.h"
#include "tests/support/expect.h"

std::vector<lockstep::testing::Arrangement> lockstep::testing::setups_under_test() {
  return {{"nccl", Device::cpu}, {"nccl", Device::cuda}, {"gloo", Device::cuda}};
}

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  const auto reason =
      GTEST_FLAG_GET(list_tests) ? std::nullopt : lockstep::detail::gpu::why_absent();
  if (!reason) return RUN_ALL_TESTS();
  std::cout << "[  SKIPPED ] needs a GPU, but " << *reason << '\n';
  return 0;
}

// Prints the worst error of each elementary function, over every float. It takes some minutes.
#include <cstdio>

#include "tests/support/ulps.h"

int main() {
  for (const auto& function : lockstep::testing::elementary_functions)
    std::printf("%-5s %.3f ulp\n", function.name, function.worst_ulps(1));
}

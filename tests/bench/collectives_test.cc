// lockstep-bench, as a user runs it.

#include <cmath>
#include <map>
#include <utility>

#include <nlohmann/json.hpp>

#include "programs/bench/timing.h"
#include "tests/support/expect.h"

namespace lockstep::testing {
namespace {

ProgramResult run_bench(const std::string& flags) {
  return Program({"sh", "-c", "exec $0 " + flags, built("bin/lockstep-bench")}).wait();
}

TEST(Bench, ChecksEveryCollectiveAndGivesItsBusBandwidth) {
  const ProgramResult result = run_bench("--world-size 3 --bytes 1K --json");
  ASSERT_EQ(result.status, 0) << result.err;
  std::map<std::string, double> factors;
  for (const std::string& line : lines_of(result.out)) {
    const auto row = nlohmann::json::parse(line);
    if (row.at("op") == "barrier") continue;
    const double algorithm = row.at("algorithm_gb_per_second");
    EXPECT_NEAR(algorithm * row.at("microseconds").get<double>() * 1000, row.at("bytes"), 0.1);
    factors[row.at("op")] = std::round(3 * row.at("bus_gb_per_second").get<double>() / algorithm);
  }
  EXPECT_EQ(factors, (decltype(factors){{"all_gather", 2},
                                        {"all_reduce", 4},
                                        {"all_to_all", 2},
                                        {"broadcast", 3},
                                        {"gather", 2},
                                        {"reduce", 3},
                                        {"reduce_scatter", 2},
                                        {"scatter", 2},
                                        {"send_recv", 3}}));
}

// The clock is a mock. On a busy machine, a few calls can be far quicker than the rest.
TEST(Bench, AFewQuickCallsDoNotMakeTheRoundsLong) {
  int calls = 0;
  double total = 0;
  double round = 0;
  const auto call = [&] { round += ++calls <= 5 ? 1e-6 : 1e-3; };
  const auto largest = [&](double /*measured*/) {
    total += round;
    return std::exchange(round, 0);
  };
  EXPECT_NEAR(bench::time_call(call, largest, [] {}), 1e-3, 1e-9);
  EXPECT_LT(total, 0.5);
}

TEST(Bench, PrintsATableOfWhatWasAskedFor) {
  const std::vector<std::string> lines =
      lines_of(run_bench("--world-size 2 --backend gloo --ops barrier,gather --bytes 3,1m").out);
  using ::testing::MatchesRegex;
  EXPECT_THAT(lines, ElementsAre("world size 2, gloo, cpu", HasSubstr("bus GB/s"),
                                 MatchesRegex("barrier +0 .*"), MatchesRegex("gather +0 .*"),
                                 MatchesRegex("gather +1048576 .*")));
}

TEST(Bench, RefusesBadFlags) {
  EXPECT_TRUE(is_refusal(run_bench("--ops allreduce"), {"'allreduce'", "all_reduce"}));
  EXPECT_TRUE(is_refusal(run_bench("--bytes 4,lots"), {"'lots'"}));
  EXPECT_TRUE(is_refusal(run_bench("--bytes 99999999G"), {"memory"}));
  EXPECT_TRUE(is_refusal(run_bench("--size 4"), {"size", "--help"}));
}

}  // namespace
}  // namespace lockstep::testing

// The CPU backends take other paths once a call is too large to ride with its signature.
#include "tests/backends/causes.h"
#include "tests/backends/model.h"

namespace lockstep::testing {
namespace {

class LargeCalls : public FaultTest {};

INSTANTIATE_TEST_SUITE_P(Backends, LargeCalls, ::testing::ValuesIn(backends_under_test()),
                         [](const auto& test) { return test.param; });

TEST_P(LargeCalls, MatchTheModelInEveryForm) {
  on_ranks(
      3,
      [](Group& world) {
        std::vector<Step> steps;
        for (const Call call : {Call::all_reduce, Call::reduce, Call::reduce_scatter}) {
          steps.push_back({call, DType::float16, 45001, 1, ReduceOp::mean});
          steps.push_back({call, DType::int32, 23001, 2, ReduceOp::max});
        }
        for (const Call call : {Call::gather, Call::scatter, Call::all_gather, Call::reduce_scatter,
                                Call::all_to_all}) {
          steps.push_back({.call = call, .dtype = DType::int64, .length = 11001, .listed = true});
          steps.push_back(
              {.call = call, .dtype = DType::int64, .length = 140001, .uneven = true, .salt = 1});
        }
        for (const Step& step : steps) {
          Trial trial(world, step);
          trial.run();
          EXPECT_EQ(trial.complaint(), "");
        }
        for (int root = 0; root < 2 && world.rank() < 2; ++root) {
          Trial of_two(world.subgroup({0, 1}),
                       {Call::reduce, DType::float16, 70001, root, ReduceOp::mean});
          of_two.run();
          EXPECT_EQ(of_two.complaint(), "");
        }
      },
      {.job = {.backend = GetParam()}});
}

TEST_P(LargeCalls, AreToldFromSmallOnesWhoeverMakesThem) {
  for (const int length : {5, 13000, 500000}) {
    for (const bool odd_one_is_longer : {true, false}) {
      const JobOutcome outcome = run(5, [&](Group& world) {
        std::vector<float> x((world.rank() == 3) == odd_one_is_longer ? length : 1);
        world.all_reduce(x);
      });
      expect_cause(outcome, {ErrorKind::mismatch, {3}, {"the shape"}});
    }
  }
}

}  // namespace
}  // namespace lockstep::testing

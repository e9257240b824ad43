// Which backends the shared suites try here, and what is particular to one.
#include <netinet/in.h>
#include <sys/socket.h>

#include "base/os/process.h"
#include "tests/backends/causes.h"
#include "tests/backends/model.h"
#include "tests/backends/setups.h"
#include "tests/support/expect.h"

namespace lockstep::testing {

std::vector<Arrangement> setups_under_test() {
  return {{"shm", Device::cpu}, {"gloo", Device::cpu}};
}

namespace {

TEST(WithoutAGpu, NcclAndCudaAreRefusedWithWhatToRunInstead) {
  const auto trainer = [](const std::string& flag, const std::string& value) {
    return Program({built("bin/trainer"), "--world-size", "4", flag, value},
                   {{"CUDA_VISIBLE_DEVICES", "-1"}})
        .wait();
  };
  EXPECT_TRUE(is_refusal(trainer("--backend", "nccl"), {"needs a GPU, but", "--backend auto"}));
  EXPECT_TRUE(is_refusal(trainer("--device", "cuda"), {"needs a GPU, but", "--device cpu"}));
}

TEST(WithoutAGpu, ABufferThatClaimsToBeOnOneIsRefused) {
  if (gpu_count() > 0) GTEST_SKIP() << "this machine has a GPU";
  on_ranks(1, [](Group& world) {
    float x = 0;
    EXPECT_TRUE(
        is_error(error_from([&] { world.all_reduce({&x, DType::float32, {1}, Device::cuda}); }),
                 ErrorKind::input, {"cannot use a GPU"}));
  });
}

// Both backends take other paths once a call is too large to ride with its signature.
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

TEST(GlooFaults, AnotherLibrarysCopyOfGlooIsRefusedByName) {
  const auto trainer = [](const std::string& backend) {
    return Program(
               {built("bin/trainer"), "--world-size", "2", "--epochs", "1", "--backend", backend},
               {{"LD_PRELOAD", built("tests/libother_gloo.so")}})
        .wait();
  };
  EXPECT_TRUE(is_refusal(trainer("gloo"), {"Link libgloo before libother_gloo.so"}));
  EXPECT_EQ(trainer("shm").status, 0);
}

TEST(GlooFaults, AConnectionBreaksBetweenLiveRanks) {
  const JobOutcome outcome =
      run_job(2,
              [](Group& world) {
                // Every connection of this rank but the one to the store.
                for (int fd = 3; fd < 100 && world.rank() == 1; ++fd) {
                  sockaddr_in peer{};
                  socklen_t size = sizeof(peer);
                  if (getpeername(fd, reinterpret_cast<sockaddr*>(&peer), &size) == 0 &&
                      peer.sin_family == AF_INET &&
                      std::to_string(ntohs(peer.sin_port)) != detail::variable("LOCKSTEP_PORT")) {
                    shutdown(fd, SHUT_RDWR);
                  }
                }
                world.barrier();
              },
              {.job = {.backend = "gloo"}});
  EXPECT_TRUE(is_error(outcome.failure, ErrorKind::transport, {"failed in barrier()"}));
  for (const RankOutcome& rank : outcome.ranks)
    EXPECT_TRUE(is_error(rank.error, ErrorKind::transport, {}));
}

}  // namespace
}  // namespace lockstep::testing

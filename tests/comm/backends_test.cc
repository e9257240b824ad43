// Which backends the shared suites try here, and what is particular to one.
#include <netinet/in.h>
#include <sys/socket.h>

#include "base/os/process.h"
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

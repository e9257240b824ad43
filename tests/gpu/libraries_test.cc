// The real build against NVIDIA's real libraries, as far as that goes without a GPU.
#include <fstream>

#include "comm/backends/choice.h"
#include "comm/backends/nccl/api.h"
#include "tensor/kernels/cuda/cublas_api.h"
#include "tests/support/expect.h"
#include "tests/support/two_hosts.h"

namespace lockstep::testing {
namespace {

// The two tables are the only way into these libraries, and take their types from the headers.
static_assert(std::is_same_v<decltype(detail::NcclApi::ncclSend), decltype(&ncclSend)>);
static_assert(
    std::is_same_v<decltype(detail::gpu::CublasApi::cublasSgemm_v2), decltype(&cublasSgemm)>);

TEST(NvidiasLibraries, EverySymbolOfNcclResolves) {
  ASSERT_EQ(detail::why_no_nccl(), std::nullopt);
  EXPECT_THAT(detail::describe_nccl_error(ncclInvalidUsage), HasSubstr("NCCL: invalid usage"));
}

TEST(NvidiasLibraries, EverySymbolOfCublasResolves) {
  const detail::gpu::CublasApi api;
  ASSERT_EQ(api.library.problem(), std::nullopt);
  EXPECT_THAT(api.cublasGetStatusString(CUBLAS_STATUS_NOT_INITIALIZED),
              HasSubstr("not initialized"));
}

TEST(NvidiasLibraries, AMissingLibraryOrSymbolIsNamed) {
  EXPECT_THAT(detail::gpu::Library("libnothing.so.1").problem().value_or(""),
              HasSubstr("libnothing.so.1"));
  detail::gpu::Library library("libnccl.so.2");
  EXPECT_EQ(library.find("ncclNothing"), nullptr);
  EXPECT_THAT(library.problem().value_or(""), HasSubstr("ncclNothing"));
}

TEST(NvidiasLibraries, NcclsLogGoesToStandardErrorUnlessTheUserNamesAFile) {
  const std::vector<std::string> probe{"sh", "-c", "echo earlier >&2; exec $0 127.0.0.1",
                                       built("tests/nccl_probe")};
  const ProgramResult result = Program(probe, {{"NCCL_DEBUG", "INFO"}}).wait();
  EXPECT_EQ(result.out, "made an id\n");
  EXPECT_TRUE(says(result.err, {"earlier\n", "NCCL INFO", "Using lo:127.0.0.1"}));

  const TemporaryDirectory folder;
  const std::string file = folder.path() / "log";
  EXPECT_EQ(Program(probe, {{"NCCL_DEBUG", "INFO"}, {"NCCL_DEBUG_FILE", file}}).wait().err,
            "earlier\n");
  EXPECT_THAT(read_file(file), HasSubstr("NCCL INFO"));
}

TEST(NvidiasLibraries, NcclTakesTheInterfaceOfTheRanksAddressUnlessTheUserNamesOne) {
  if (!TwoHosts::possible()) GTEST_SKIP() << "needs root, for network namespaces";
  const TwoHosts hosts;
  // Left alone, NCCL prefers an interface whose name starts with "ib".
  const std::string another_link =
      "ip link add ib0 type veth peer name other; ip link set ib0 up; ip link set other up; "
      "ip address add 10.78.0.1/24 dev ib0; ip address add 10.79.0.1/24 dev other";
  ASSERT_EQ(Program(hosts.on(0, {"sh", "-ec", another_link})).wait().err, "");
  const auto log_at = [&](const std::string& address, Program::Environment environment = {}) {
    environment.emplace("NCCL_DEBUG", "INFO");
    return Program(hosts.on(0, {built("tests/nccl_probe"), address}), environment).wait().err;
  };
  EXPECT_THAT(log_at("an address of no interface"), HasSubstr("Using ib0:"));
  EXPECT_THAT(log_at(TwoHosts::ipv4(0)), HasSubstr("Using wire:" + TwoHosts::ipv4(0)));
  EXPECT_THAT(log_at(TwoHosts::ipv6(0)), HasSubstr("Using wire:" + TwoHosts::ipv6(0)));
  EXPECT_THAT(log_at("::1"), HasSubstr("Using lo:127.0.0.1"));

  EXPECT_THAT(log_at(TwoHosts::ipv4(0), {{"NCCL_SOCKET_IFNAME", "other"}}),
              HasSubstr("Using other:"));
  const TemporaryDirectory folder;
  const std::string settings = folder.path() / "nccl.conf";
  std::ofstream(settings) << "# The fast network\nNCCL_SOCKET_IFNAME=other\n";
  EXPECT_THAT(log_at(TwoHosts::ipv4(0), {{"NCCL_CONF_FILE", settings}}), HasSubstr("Using other:"));
}

TEST(NvidiasLibraries, ACpuRunLoadsNeitherCublasNorNccl) {
  const ProgramResult result =
      Program({built("bin/trainer"), "--world-size", "2", "--steps", "2"}, {{"LD_DEBUG", "files"}})
          .wait();
  EXPECT_EQ(result.status, 0);
  EXPECT_THAT(result.err, HasSubstr("file=libgloo"));
  EXPECT_EQ(occurrences(result.err, "libcublas") + occurrences(result.err, "libnccl"), 0);
}

TEST(NvidiasLibraries, ABuildWithoutThemSaysSoAndTrainsOnTheCpu) {
  const std::string trainer = built("tests/trainer_without_cuda");
  EXPECT_TRUE(is_refusal(Program({trainer, "--backend", "nccl"}).wait(),
                         {"this build has no CUDA", "--backend auto"}));
  EXPECT_EQ(Program({trainer, "--steps", "2"}).wait().out,
            Program({built("bin/trainer"), "--steps", "2"}).wait().out);
}

TEST(NvidiasLibraries, NvtxRangesNameEachPhaseAndCollective) {
  const ProgramResult result =
      Program({built("bin/trainer"), "--world-size", "2", "--steps", "1", "--clip-norm", "1"},
              {{"NVTX_INJECTION64_PATH", built("tests/libnvtx_recorder.so")}})
          .wait();
  for (const std::string name : {"step", "fetch", "forward", "backward", "gatherv", "broadcast",
                                 "clip", "update", "evaluate", "all_reduce"}) {
    EXPECT_GE(occurrences(result.err, "range " + name + "\n"), 2) << name;
  }
  EXPECT_EQ(occurrences(result.err, "range "), occurrences(result.err, "end of range\n"));
}

}  // namespace
}  // namespace lockstep::testing

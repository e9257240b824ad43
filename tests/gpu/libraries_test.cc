// The real build against NVIDIA's real libraries, as far as that goes without a GPU.
#include "comm/nccl/api.h"
#include "comm/nccl/nccl_backend.h"
#include "tensor/gpu/cublas_api.h"
#include "tests/support/expect.h"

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

// The archive for a GPU host, packed from the stand-in's programs and unpacked somewhere else.
#include <filesystem>
#include <fstream>

#include "tests/support/expect.h"
#include "tests/support/races.h"

namespace lockstep::testing {
namespace {

namespace fs = std::filesystem;

class PackedCheck : public ::testing::Test {
 protected:
  void SetUp() override {
    if (Program({"sh", "-c", "command -v patchelf && test -d /usr/share/datasets/fashion-mnist"})
            .wait()
            .status != 0) {
      GTEST_SKIP() << "needs the packages patchelf and dataset-fashion-mnist";
    }
    if (under_sanitizer) GTEST_SKIP() << "a sanitizer makes the archive too large";
  }

  void unpack(const fs::path& build) const {
    fs::create_directory(host_);
    const std::string pack = LOCKSTEP_SOURCE_DIR "/tests/gpu/check/pack.sh";
    const ProgramResult packed =
        Program({"sh", "-ec", R"("$0" "$1" "$2/a.tar"; tar -C "$2" -xf "$2/a.tar")", pack, build,
                 host_})
            .wait();
    ASSERT_EQ(packed.status, 0) << packed.err;
  }

  /// On a host with one GPU.
  ProgramResult check(std::vector<std::string> flags, const std::string& gpus = "0") const {
    flags.insert(flags.begin(), {archive_ / "check", "--logs", logs_});
    return Program(flags, {{"CUDA_VISIBLE_DEVICES", gpus}}).wait(Seconds(280));
  }

  /// Puts shell code before one of the archive's programs.
  void plant(const std::string& program, const std::string& code) const {
    const fs::path path = archive_ / program;
    fs::rename(path, path.string() + ".real");
    std::ofstream(path) << "#!/bin/sh\n" << code << "\nexec \"$0.real\" \"$@\"\n";
    fs::permissions(path, fs::perms::owner_all);
  }

  /// Far fewer than Fashion-MNIST has, so that the test is quick. Each has one bright row, whose
  /// position is its label.
  fs::path easy_images() const {
    const fs::path folder = host_ / "images";
    fs::create_directory(folder);
    for (const std::string split : {"train", "t10k"}) {
      std::ofstream images(folder / (split + "-images-idx3-ubyte"));
      std::ofstream labels(folder / (split + "-labels-idx1-ubyte"));
      const char count_over_256 = split == "train" ? 10 : 1;
      images << std::string{0, 0, 8, 3, 0, 0, count_over_256, 0, 0, 0, 0, 28, 0, 0, 0, 28};
      labels << std::string{0, 0, 8, 1, 0, 0, count_over_256, 0};
      for (int i = 0; i < 256 * count_over_256; ++i) {
        images << std::string(784, 0).replace(i % 10 * std::size_t{28}, 28, 28, 100);
        labels << static_cast<char>(i % 10);
      }
    }
    // As PyTorch's side expects them.
    EXPECT_EQ(Program({"gzip", "-r", folder}).wait().status, 0);
    return folder;
  }

  const fs::path stand_in_ = fs::path(built("bin")).parent_path();
  TemporaryDirectory folder_;
  const fs::path host_ = folder_.path() / "a host";
  const fs::path archive_ = host_ / "lockstep-gpu";
  const fs::path logs_ = host_ / "100% of logs";
};

TEST_F(PackedCheck, TheShortCheckPasses) {
  unpack(stand_in_);
  const ProgramResult result = check({"--jobs", "2", "--data", easy_images()});
  EXPECT_EQ(result.status, 0) << result.out << result.err;
  EXPECT_TRUE(says(result.out, {"This is the stand-in", "4 x nccl, accuracy 1", " 0 failed"}));
  EXPECT_EQ(lines_of(result.out).size(), lines_of(check({"--list"}).out).size() + 2);
  EXPECT_EQ(read_file(logs_ / "summary.txt"), result.out);
  EXPECT_THAT(read_file(logs_ / "headline.log"), HasSubstr("NCCL INFO"));
}

TEST_F(PackedCheck, TheMainJobMustGiveTheCpusDigest) {
  unpack(stand_in_);
  plant("bin/trainer",
        R"(case $* in *cpu*) seed=1 ;; esac; set -- "$@" --steps 1 --seed ${seed:-0})");
  const ProgramResult result = check({"--only", "main-job", "--data", easy_images()});
  EXPECT_EQ(result.status, 1);
  EXPECT_TRUE(says(result.out, {"main-job", "is not the CPU's"}));
}

TEST_F(PackedCheck, OnlyAHostWithSeveralGpusRunsTestsAtOnce) {
  unpack(stand_in_);
  // Each test waits for the other to start.
  plant("tests/gpu_test", R"(case $1 in *Tensors*)
    echo >>"$results/started"
    until [ $(wc -l <"$results/started") = 2 ]; do sleep 0.1; done
  esac)");
  setenv("OMP_NUM_THREADS", "16", 1);  // nproc takes this for the number of cores.
  const std::string tests = "Tensors.ArraysOf*,Tensors.ACopyCrosses*";
  EXPECT_THAT(check({"--only", tests}, "0,1").out, HasSubstr("2 passed"));
  EXPECT_THAT(lines_of(check({"--only", tests, "--deadline", "2"}).out).at(1), HasSubstr("hung"));
  unsetenv("OMP_NUM_THREADS");
}

TEST_F(PackedCheck, AHangAndACrashEachCostOneLineAndLeaveALog) {
  unpack(stand_in_);
  plant("tests/gpu_test", R"(case $1 in
    *OutputListToGather*) export STAND_IN_FAIL=silently ;;
    *TensorOfOnes*) echo last words; ulimit -c 0; kill -SEGV $$ ;;
    *OneRankDoubles*) export STAND_IN_FAIL=sharing ;;
  esac)");
  const ProgramResult result = check({"--only", "case-*", "--deadline", "10"});
  EXPECT_EQ(result.status, 1);
  EXPECT_EQ(result.err, "");
  EXPECT_THAT(lines_of(result.out),
              ElementsAre(HasSubstr("stand-in"),
                          HasSubstr("hung: it was ended at its deadline; see case-gather.log"),
                          HasSubstr("crashed with SIGSEGV; see case-hello.log"),
                          HasSubstr("NCCL refused ranks that share a GPU"), HasSubstr(" pass "),
                          HasSubstr(" pass "), HasSubstr("2 passed, 3 failed and 0 skipped")));
  EXPECT_EQ(occurrences(read_file(logs_ / "case-gather.log"), "NCCL INFO"), 4);
  EXPECT_THAT(read_file(logs_ / "case-hello.log"), HasSubstr("last words"));

  // A second try keeps the first one's log.
  EXPECT_THAT(check({"--only", "case-hello"}).out, HasSubstr("see case-hello.2.log"));
  EXPECT_TRUE(says(Program({"tar", "-tf", logs_.string() + ".tar.gz"}).wait().out,
                   {"summary.txt", "host.log", "case-hello.log", "case-hello.2.log"}));
}

TEST_F(PackedCheck, TheFullCheckHasEveryOtherTestAndComesInParts) {
  unpack(stand_in_);
  const std::string short_plan = Program({archive_ / "steps.sh", "short_plan"}).wait().out;
  const std::string full_plan = check({"--full", "--list"}).out;
  const std::vector<std::string> all =
      lines_of(Program({archive_ / "steps.sh", "list_tests", "*"}).wait().out);
  ASSERT_GT(all.size(), 200);
  for (const std::string& test : all) {
    const bool is_in_short =
        occurrences(short_plan, " " + test + "\n") + occurrences(short_plan, " " + test + " ") > 0;
    EXPECT_NE(is_in_short, occurrences(full_plan, " " + test + " ") == 1) << test;
  }

  const ProgramResult first = check({"--full", "--only", "Tensors.A*", "--limit", "1"});
  EXPECT_EQ(first.status, 3);
  ASSERT_TRUE(says(first.out, {"Tensors.ArraysOf", "1 passed", "For the other 3, run:"}));
  const ProgramResult second = Program({"bash", "-c", lines_of(first.out).back()}).wait();
  EXPECT_TRUE(says(second.out, {"Tensors.ACopyCrosses", "1 passed", "For the other 2, run:"}));
}

TEST_F(PackedCheck, TheRealArchiveBringsItsLibrariesAndSaysWhenThereIsNoGpu) {
  unpack(stand_in_.parent_path());
  EXPECT_TRUE(is_refusal(check({}, "-1"), {"needs a GPU, but"}));
  EXPECT_TRUE(is_refusal(check({"--only", "nothing"}), {"leave no step"}));
  EXPECT_TRUE(is_refusal(check({"--jobs", "0"}), {"--jobs must be a whole number"}));
  EXPECT_THAT(Program({archive_ / "bin/trainer", "--data", archive_ / "fashion-mnist", "--steps",
                       "1", "--device", "cpu"})
                  .wait()
                  .err,
              HasSubstr("60,000 train + 10,000 test"));
  EXPECT_THAT(Program({"ldd", archive_ / "bin/trainer"}).wait().out,
              HasSubstr("lockstep-gpu/bin/../lib/libgloo"));
}

TEST_F(PackedCheck, ThePythonPackageServesLaterVersionsOfPythonToo) {
  if (!fs::exists(stand_in_.parent_path() / "python/nanobind_backend"))
    GTEST_SKIP() << "needs ./dev pack or ./dev python first";
  unpack(stand_in_.parent_path());
  const std::string script = R"(cd "$0" && ldd lockstep/_core.abi3.so && ls nanobind_backend &&
    python3 -S -B -c 'import lockstep; print(*lockstep.available_backends())')";
  EXPECT_TRUE(says(Program({"sh", "-c", script, archive_ / "python"}).wait().out,
                   {"lockstep/../../lib/libgloo", "cpython-312", "cpython-314", "shm gloo nccl"}));
}

}  // namespace
}  // namespace lockstep::testing

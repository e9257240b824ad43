// What happens to a user who is not root, and so may not read every file.
#include <sys/inotify.h>
#include <unistd.h>

#include "base/os/descriptor.h"
#include "tests/trainers/resume.h"

namespace lockstep::testing {
namespace {

class OrdinaryUser : public Resume {
 protected:
  /// Root first gives up its right to read what it likes. The `launcher` starts the trainer.
  static ProgramResult tries(const std::string& flags, const std::string& launcher = "") {
    const std::string drop = geteuid() == 0 ? "setpriv --bounding-set=-all --inh-caps=-all" : "";
    return Program({"sh", "-c", fmt::format("exec {} {} $0 {}", drop, launcher, flags),
                    built("bin/trainer")})
        .wait();
  }

  /// While nobody may use `file`.
  static ProgramResult tries_without(const fs::path& file, const std::string& flags) {
    const fs::perms before = fs::status(file).permissions();
    fs::permissions(file, fs::perms::none);
    ProgramResult result = tries(flags);
    fs::permissions(file, before);
    return result;
  }
};

TEST_F(OrdinaryUser, WhatARunFolderHidesIsNamedAndNotReplaced) {
  result_of(endless + "--steps 30 --checkpoint-every 10");
  const std::vector<fs::path> saved = checkpoints();
  const std::string metrics = read_file(path("run/metrics.jsonl"));
  for (const std::string& file :
       {saved.back().string(), path("run/metrics.jsonl"), path("run/.lock")}) {
    const ProgramResult result =
        tries_without(file, endless + "--world-size 2 --steps 40 --resume");
    EXPECT_EQ(result.status, 2);
    EXPECT_TRUE(says(result.err, {file, "Permission denied"}));
    EXPECT_EQ(checkpoints(), saved);
    EXPECT_EQ(read_file(path("run/metrics.jsonl")), metrics);
  }
  fs::remove(path("run/model.safetensors"));
  EXPECT_TRUE(is_refusal(tries_without(saved.back(), "--init " + path("run")),
                         {saved.back().string(), "Permission denied"}));
}

TEST_F(OrdinaryUser, AResumeKeepsAPrivateFilePrivate) {
  result_of(run + "--steps 1");
  const fs::perms own = fs::perms::owner_read | fs::perms::owner_write;
  const auto files = {path("run/model.safetensors"), path("run/report.html"),
                      path("run/metrics.jsonl")};
  for (const std::string& file : files) fs::permissions(file, own);
  result_of(run + "--steps 2 --resume");
  for (const std::string& file : files) EXPECT_EQ(fs::status(file).permissions(), own) << file;
}

TEST_F(OrdinaryUser, AFolderThatCannotBeEnteredIsNotTakenToBeMissing) {
  write("private/test/b.txt", "b");
  write("data/train/a.txt", "a");
  fs::create_directory_symlink(path("private/test"), path("data/test"));
  EXPECT_TRUE(is_refusal(tries_without(path("private"), "--data " + path("data")),
                         {"data/test", "Permission denied"}));
  const std::string gpt =
      "--model gpt --data " + path("data/train") + " --tokenizer " + path("private");
  EXPECT_TRUE(is_refusal(tries_without(path("private"), gpt),
                         {"private/tokenizer.json", "Permission denied"}));
}

TEST_F(OrdinaryUser, AStateInTheTemporaryFolderHasNoNameThatOthersCouldOpen) {
  fs::create_directory(path("temporary"));
  const std::string flags =
      "--world-size 2 --pipeline-parallel 2 --min-world-size 1 --steps 30 --checkpoint-every 1";
  const detail::Descriptor changes(inotify_init1(IN_NONBLOCK));
  inotify_add_watch(changes.get(), path("temporary").c_str(), IN_MODIFY | IN_EXCL_UNLINK);
  const std::string there = "env TMPDIR=" + path("temporary");
  EXPECT_EQ(tries(flags, there).status, 0);
  std::array<char, 4096> events{};
  EXPECT_EQ(read(changes.get(), events.data(), events.size()), -1);

  fs::permissions(path("temporary"), fs::perms::owner_write, fs::perm_options::remove);
  EXPECT_TRUE(is_refusal(tries(flags, there), {"TMPDIR", "Permission denied"}));
}

TEST_F(OrdinaryUser, ALimitOnProcessesIsNamed) {
  // The limit does not hold for root.
  const std::string limited =
      geteuid() == 0 ? "--ruid=65534 prlimit --nproc=1" : "prlimit --nproc=1";
  const ProgramResult result = tries("--world-size 2 --steps 1", limited);
  if (result.status == 0) GTEST_SKIP() << "this system ignores the limit";
  EXPECT_THAT(result.err, HasSubstr("ulimit -u"));
}

}  // namespace
}  // namespace lockstep::testing

// What is particular to the shm backend: its memory, its waiting, and its cores.
#include <sched.h>
#include <unistd.h>

#include <fstream>
#include <set>

#include "base/os/cores.h"
#include "base/os/process.h"
#include "tests/support/expect.h"

namespace lockstep::testing {
namespace {

const RunOptions with_shm{.job = {.backend = "shm"}};

TEST(Shm, ItsMemoryIsNamelessAndDoesNotGrowWithTheDataOrTheGroups) {
  on_ranks(
      5,
      [](Group& world) {
        std::vector<float> x(20 << 20, 1);
        world.all_reduce(x);
        for (int color = 2; color < 5; ++color)
          world.split(world.rank() % color, -world.rank()).barrier();
        std::size_t shared_bytes = 0;
        for (const std::string& line : lines_of(read_file("/proc/self/maps"))) {
          if (occurrences(line, " rw-s ") == 0) continue;
          EXPECT_THAT(line, HasSubstr("/memfd:lockstep"));
          shared_bytes += std::stoull(line.substr(line.find('-') + 1), nullptr, 16) -
                          std::stoull(line, nullptr, 16);
        }
        EXPECT_GT(shared_bytes, 0);
        EXPECT_LT(shared_bytes, 33 << 20);
        EXPECT_EQ(x.back(), 5);
      },
      with_shm);
}

TEST(Shm, WorksWithNoRoomInDevShm) {
  const auto with_tiny_mount = [](const std::string& command) {
    return Program({"unshare", "--mount", "sh", "-c",
                    "mount -t tmpfs -o size=4k none /dev/shm && " + command})
        .wait();
  };
  if (with_tiny_mount("true").status != 0) GTEST_SKIP() << "needs root, for a mount namespace";
  EXPECT_EQ(
      with_tiny_mount(built("bin/trainer") + " --world-size 4 --backend shm --steps 2").status, 0);
}

TEST(Shm, WithoutTheMemoryAutoSaysWhyItTakesGlooAndTheNameIsRefused) {
  const auto with_small_files = [](const std::string& backend) {
    return Program({"sh", "-c",
                    "ulimit -f 100 && exec $0 --world-size 3 --steps 2 --backend " + backend,
                    built("bin/trainer")})
        .wait();
  };
  const ProgramResult automatic = with_small_files("auto");
  EXPECT_EQ(automatic.status, 0);
  EXPECT_EQ(occurrences(automatic.err, "using gloo and not shm, because rank 0"), 1);
  EXPECT_THAT(automatic.err, HasSubstr("3 ranks on gloo"));
  EXPECT_TRUE(is_refusal(with_small_files("shm"), {"MiB of shared memory", "--backend gloo"}));
}

TEST(Shm, ARankThatWaitsLongFallsAsleepAndIsWoken) {
  on_ranks(
      2,
      [](Group& world) {
        int sleeper = getpid();
        world.broadcast(sleeper, 1);
        const std::string stat = "/proc/" + std::to_string(sleeper) + "/stat";
        for (const bool in_message : {false, true}) {
          while (world.rank() == 0 && occurrences(read_file(stat), ") S ") == 0) sleep_for(0.01);
          int x = 1 + world.rank();
          in_message ? world.send_recv(1 + world.rank(), 1 - world.rank(), x, 1 - world.rank())
                     : world.all_reduce(x);
          EXPECT_EQ(x, in_message ? 2 - world.rank() : 3);
        }
      },
      with_shm);
}

TEST(Shm, NothingIsOverwrittenWhileAnotherGroupStillReadsIt) {
  on_ranks(
      3,
      [](Group& world) {
        const Group pair = world.subgroup({0, 1});
        std::vector<int> x(50000);
        for (int round = 0; round < 300; ++round) {
          std::ranges::fill(x, round + world.rank());
          world.broadcast(x, 0);
          ASSERT_EQ(std::ranges::count(x, round), std::ssize(x));
          if (!pair.is_member()) continue;
          std::ranges::fill(x, -1);
          for (int twice = 0; twice < 2; ++twice) {
            round % 2 == 0     ? pair.broadcast(x, 0)
            : pair.rank() == 0 ? pair.send(x, 1)
                               : pair.recv(x, 0);
          }
        }
      },
      with_shm);
}

/// Each rank's one core, or -1 if it may use several.
std::vector<int> pinned_cores_of(int ranks, bool pin) {
  const JobOutcome outcome = run_job(ranks,
                                     [](Group&) {
                                       const std::vector<int> cores = detail::allowed_cores();
                                       std::cout << (cores.size() == 1 ? cores.front() : -1)
                                                 << '\n';
                                     },
                                     {.job = {.backend = "shm", .pin_to_cores = pin}});
  std::vector<int> cores;
  cores.reserve(ranks);
  for (const RankOutcome& rank : outcome.ranks) cores.push_back(std::stoi(rank.out));
  return cores;
}

// In a network namespace of its own, where no other job has a claim.
TEST(Cores, RanksAreSpreadEvenlyOverFreeCoresOrLeftAlone) {
  if (detail::variable("LOCKSTEP_RANK") == std::nullopt) {
    if (detail::usable_cores() < 2) GTEST_SKIP() << "needs two cores";
    if (unshare(CLONE_NEWNET) != 0 ||
        Program({"ip", "link", "set", "lo", "up"}).wait().status != 0) {
      GTEST_SKIP() << "needs root and iproute2, for a network namespace";
    }
  }
  const std::vector<int> cores = detail::allowed_cores();
  const std::vector<int> two = pinned_cores_of(2, true);
  EXPECT_NE(two[0], two[1]);
  EXPECT_THAT(two, ::testing::IsSubsetOf(cores));
  EXPECT_THAT(pinned_cores_of(2, false), Each(-1));
  EXPECT_THAT(pinned_cores_of(1, true), Each(-1));
  if (cores.size() == 2) {
    const std::vector<int> four = pinned_cores_of(4, true);
    EXPECT_EQ(std::multiset(four.begin(), four.end()),
              (std::multiset{cores[0], cores[0], cores[1], cores[1]}));
    EXPECT_THAT(pinned_cores_of(3, true), Each(-1));
  }
  const detail::CoreClaim another_jobs(cores, static_cast<int>(cores.size()) - 1);
  EXPECT_THAT(pinned_cores_of(2, true), Each(-1));
}

TEST(Cores, TwoJobsClaimDifferentOnesAndAClaimIsAllOrNothing) {
  const std::string name = "lockstep-test-" + detail::random_token();
  const std::vector<int> machine{9001, 9002, 9003, 9004, 9005};
  std::optional<detail::CoreClaim> first(std::in_place, machine, 2, name);
  EXPECT_THAT(first->cores(), ElementsAre(9001, 9002));
  EXPECT_THAT(detail::CoreClaim(machine, 4, name).cores(), ElementsAre());
  EXPECT_THAT(detail::CoreClaim(machine, 3, name).cores(), ElementsAre(9003, 9004, 9005));
  first.reset();
  EXPECT_EQ(detail::CoreClaim(machine, 5, name).cores(), machine);
}

std::optional<int> quota_given(const std::map<std::string, std::string>& files) {
  const TemporaryDirectory root;
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories((root.path() / name).parent_path());
    std::ofstream(root.path() / name) << text << '\n';
  }
  return detail::core_quota(root.path());
}

TEST(Cores, TheQuotaIsTheTightestAboveThisProcessInEitherVersion) {
  const std::string self = "proc/self/cgroup";
  EXPECT_EQ(quota_given({}), std::nullopt);
  EXPECT_EQ(quota_given({{self, "0::/"}, {"sys/fs/cgroup/cpu.max", "max 100000"}}), std::nullopt);
  EXPECT_EQ(quota_given({{self, "0::/"}, {"sys/fs/cgroup/cpu.max", "20000 100000"}}), 1);
  EXPECT_EQ(quota_given({{self, "0::/a/b"},
                         {"sys/fs/cgroup/a/cpu.max", "350000 100000"},
                         {"sys/fs/cgroup/a/b/cpu.max", "800000 100000"}}),
            3);
  EXPECT_EQ(quota_given({{self, "5:cpuset:/x\n4:cpu,cpuacct:/docker/x"},
                         {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "200000"},
                         {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000"}}),
            2);
}

}  // namespace
}  // namespace lockstep::testing

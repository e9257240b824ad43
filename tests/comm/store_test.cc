#include <limits>
#include <thread>

#include "tests/support/expect.h"

namespace lockstep::testing {
namespace {

TEST(Store, GetWaitsForAnotherRanksSetOfAnyBytes) {
  on_ranks(3, [](Group& world, Store& store) {
    const std::string key("k\0y", 3);
    const std::string value(Store::max_value_bytes, '\0');
    if (world.rank() == 2) {
      sleep_for(0.1);
      store.set(key, value);
    }
    EXPECT_TRUE(store.get(key) == value);
    EXPECT_TRUE(store.contains(key));
    EXPECT_FALSE(store.contains("k"));
  });
}

TEST(Store, AWaitThatTimesOutNamesTheMissingKeysAndTheJobGoesOn) {
  on_ranks(1, [](Group&, Store& store) {
    store.set("here", "1");
    const auto error = error_from([&] { store.wait({"gone", "here", "lost"}, Seconds(0.05)); });
    EXPECT_TRUE(is_error(error, ErrorKind::missing, {R"(keys "gone", "lost" within 0.05 s)"}));
    EXPECT_TRUE(is_error(error_from([&] { store.prefix("a").get("b", Seconds(0)); }),
                         ErrorKind::missing, {"\"a/b\""}));
    EXPECT_EQ(store.get("here", Seconds(0)), "1");
    EXPECT_EQ(store.get("here", Seconds::max()), "1");
  });
}

TEST(Store, AWaitWithNoTimeoutOfItsOwnWarnsAndHasTheJobs) {
  const JobOutcome outcome =
      run_job(1, [](Group&, Store& store) { store.get("never"); },
              {.job = {.timeout = Seconds(2), .slow_warning = Seconds(0.5)}});
  EXPECT_THAT(outcome.ranks.at(0).err,
              HasSubstr("warning: rank 0 has waited 0.5 s for the store's key \"never\""));
  EXPECT_TRUE(is_error(outcome.failure, ErrorKind::missing, {"rank 0", "\"never\" within 2 s"}));
}

TEST(Store, AddIsAtomicAcrossRanksAndThreads) {
  on_ranks(3, [](Group& world, Store& store) {
    const auto count = [&] {
      for (int i = 0; i < 50; ++i) store.add("count", 2);
    };
    std::thread other(count);
    count();
    other.join();
    world.barrier();
    EXPECT_EQ(store.get("count"), "600");
    EXPECT_EQ(store.add("count", 0), 600);
  });
}

TEST(Store, CompareAndSetElectsExactlyOneRank) {
  on_ranks(4, [](Group& world, Store& store) {
    const std::string own = std::to_string(world.rank());
    const std::string leader = store.compare_and_set("leader", "", own);
    int leaders = leader == own ? 1 : 0;
    world.all_reduce(leaders);
    EXPECT_EQ(leaders, 1);
    EXPECT_EQ(store.compare_and_set("leader", "nobody", own), leader);
    EXPECT_EQ(store.compare_and_set("absent", "something", own), "");
    EXPECT_FALSE(store.contains("absent"));
  });
}

TEST(Store, PrefixesNest) {
  on_ranks(1, [](Group&, Store& store) {
    store.prefix("a").prefix("b").set("c", "value");
    EXPECT_EQ(store.get("a/b/c"), "value");
    EXPECT_FALSE(store.contains("c"));
  });
}

TEST(Store, RefusesWhatItCannotHoldOrAddTo) {
  on_ranks(1, [](Group&, Store& store) {
    EXPECT_TRUE(refuses([&] { store.set(std::string(9000, 'k'), ""); }, {"9000 bytes", "8192"}));
    EXPECT_TRUE(
        refuses([&] { store.set("k", std::string(Store::max_value_bytes + 1, 'v')); }, {"limit"}));
    store.set("text", "words");
    EXPECT_TRUE(refuses([&] { store.add("text", 1); }, {"\"text\"", "\"words\""}));
    store.add("full", std::numeric_limits<std::int64_t>::max());
    EXPECT_TRUE(refuses([&] { store.add("full", 1); }, {"\"full\""}));
  });
}

TEST(Store, OutlivesTheRankThatSetAKey) {
  on_ranks(2, [](Group& world, Store& store) {
    if (world.rank() == 0) {
      store.set("left", "behind");
      return;
    }
    sleep_for(0.3);
    EXPECT_EQ(store.get("left"), "behind");
  });
}

}  // namespace
}  // namespace lockstep::testing

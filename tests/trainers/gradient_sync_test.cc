#include <cmath>
#include <cstdlib>

#include <fmt/format.h>
#include <rapidcheck.h>

#include <lockstep/comm/comm.h>
#include <lockstep/trainers/gradient_sync.h>

#include "tests/support/expect.h"
#include "tests/support/races.h"

namespace lockstep::testing {
namespace {

constexpr std::int64_t gradient_length = 767;  // Its two extras lie in two blocks.

/// Of such different sizes that the order of adding them shows.
float term(int micro_batch, std::int64_t element) {
  return std::ldexp(std::sin(static_cast<float>((std::int64_t{micro_batch} * 131) + element)),
                    static_cast<int>((micro_batch + element) % 9));
}

/// The tree, written out independently.
float tree_sum(int begin, int end, std::int64_t element) {
  if (end - begin == 1) return term(begin, element);
  const int middle = (begin + end + 1) / 2;
  return tree_sum(begin, middle, element) + tree_sum(middle, end, element);
}

/// Two steps, one of which says when parts are done. Returns the norm.
float check_sync(const Group& group, SyncOptions options) {
  options.extras = 2;
  options.bucket_length = 300;
  const auto sync = make_gradient_sync(group, gradient_length, options);
  const int micro_batches = sync->micro_batches();
  SCOPED_TRACE(
      fmt::format("{}, {} micro-batches on {}", options.strategy, micro_batches, group.size()));
  const double tolerance = options.sum_order == SumOrder::fixed ? 0 : 1e-3;
  const Range own = sync->owned();
  std::vector<int> computed(micro_batches);
  float norm = 0;
  for (const bool reports : {true, false}) {
    const auto [gradient, extras] = sync->sum([&](int micro_batch, const Buffer& out) {
      ++computed.at(micro_batch);
      EXPECT_EQ(reinterpret_cast<std::uintptr_t>(out.data()) % 256, 0);
      for (std::int64_t i = out.elements() - 1; i >= 0; --i) {
        out.data<float>()[i] = term(micro_batch, i);
        if (reports && i % (100 + group.rank()) == 0) sync->done_from(i);
      }
    });
    sync->norm(norm);
    std::vector<float> weights(gradient_length);
    EXPECT_EQ(gradient.elements(), own.size());
    std::copy_n(gradient.data<float>(), own.size(), weights.begin() + own.begin);
    sync->share_weights(weights);
    weights.insert(weights.end(), extras.data<float>(), extras.data<float>() + 2);
    double worst = 0;
    for (std::int64_t i = 0; i < std::ssize(weights); ++i)
      worst = std::max<double>(std::abs(weights[i] - tree_sum(0, micro_batches, i)), worst);
    EXPECT_LE(worst, tolerance);
  }
  group.all_reduce(computed);
  EXPECT_THAT(computed, Each(2));
  return norm;
}

void in_groups_of_every_size(const std::function<void(const Group&)>& body) {
  // For auto: hosts of three, two and one rank, in no order.
  setenv("LOCKSTEP_PRETEND_HOSTS", "abcbaa", 1);
  for (const char* backend : {"shm", "gloo", "auto"}) {
    on_ranks(6,
             [&](Group& world) {
               for (int size = 1; size <= world.size(); ++size) {
                 // The highest ranks, so that the master is not world rank 0.
                 const Group group = world.split(world.rank() >= world.size() - size ? 0 : -1);
                 if (group.is_member()) body(group);
               }
             },
             {.job = {.backend = backend}});
  }
  unsetenv("LOCKSTEP_PRETEND_HOSTS");
}

TEST(GradientSync, AddsInTheOrderOfTheTreeInAGroupOfAnySize) {
  in_groups_of_every_size([](const Group& group) {
    for (const int micro_batches : {1, 2, 3, 5, 8, 13, 16}) {
      const float norm =
          check_sync(group.subgroup({group.rank()}), {.micro_batches = micro_batches});
      double squares = 0;
      for (std::int64_t i = 0; i < gradient_length; ++i)
        squares += std::pow(tree_sum(0, micro_batches, i), 2);
      EXPECT_NEAR(norm / std::sqrt(squares), 1, 1e-6);
      for (const std::string& strategy : sync_strategies()) {
        EXPECT_EQ(check_sync(group, {.strategy = strategy, .micro_batches = micro_batches}), norm);
      }
    }
  });
}

TEST(GradientSync, InAnyOrderTheSumIsCloseAndEachMemberHasOneMicroBatch) {
  in_groups_of_every_size([](const Group& group) {
    for (const std::string& strategy : sync_strategies()) {
      EXPECT_EQ(make_gradient_sync(group, 0, {strategy, SumOrder::any})->micro_batches(),
                group.size());
      for (const std::optional<int> micro_batches : {std::optional<int>(), {2}, {13}}) {
        check_sync(group, {strategy, SumOrder::any, micro_batches});
      }
    }
  });
}

LOCKSTEP_TEST(GradientSync, ShardsCoverTheWeightsOnceAndEvenly, 3) {
  const Range own = make_gradient_sync(world, 30000, {.strategy = "sharded"})->owned();
  std::vector<std::int64_t> ends(3);
  world.all_gather(own.end, ends);
  EXPECT_EQ(own.begin, world.rank() == 0 ? 0 : ends[world.rank() - 1]);
  EXPECT_EQ(ends.back(), 30000);
  EXPECT_LT(std::abs(own.size() - 10000), 512);
}

// The backward pass ends only once the first bucket's sum has come back.
TEST(GradientSync, ABucketTravelsWhileTheRestIsComputed) {
  on_ranks(2, [](Group& world) {
    const auto sync =
        make_gradient_sync(world, 200, {"all-reduce", SumOrder::any, 2, 0, Device::cpu, 100});
    const Buffer total = sync->sum([&](int, const Buffer& out) {
                               std::fill_n(out.data<float>() + 100, 100, 1.0F);
                               sync->done_from(100);
                               while (peek(out.data<float>()[199]) != 2) sleep_for(0.001);
                               std::fill_n(out.data<float>(), 100, 1.0F);
                             })
                             .gradient;
    EXPECT_EQ(std::count(total.data<float>(), total.data<float>() + 200, 2), 200);
  });
}

LOCKSTEP_TEST(GradientSync, NoBucketStaysInFlightAfterAnException, 2) {
  const auto sync =
      make_gradient_sync(world, 200, {"all-reduce", SumOrder::any, 2, 0, Device::cpu, 100});
  const auto sum_of = [&](float value, bool gives_up) {
    return sync
        ->sum([&](int, const Buffer& out) {
          if (gives_up && world.rank() == 1) sleep_for(0.02);
          std::fill_n(out.data<float>(), 200, value);
          sync->done_from(100);
          if (gives_up) throw std::runtime_error("a bad batch");
        })
        .gradient.data<float>()[199];
  };
  EXPECT_THROW(sum_of(1, true), std::runtime_error);
  EXPECT_EQ(sum_of(10, false), 20);
}

LOCKSTEP_TEST(GradientSync, RefusesMisuse, 1) {
  EXPECT_TRUE(
      refuses([&] { make_gradient_sync(world, 4, {.bucket_length = 0}); }, {"bucket_length"}));
  const auto sync = make_gradient_sync(world, 4);
  std::vector<float> weights(5);
  EXPECT_TRUE(refuses([&] { sync->share_weights(weights); }, {"4 float32", "[5]"}));
  EXPECT_TRUE(refuses([&] { sync->done_from(0); }, {"only while"}));
  EXPECT_TRUE(
      refuses([&] { sync->sum([&](int, const Buffer&) { sync->done_from(5); }); }, {"outside"}));
}

TEST(GradientSync, ThoseTermsWouldShowAnotherOrder) {
  int differing = 0;
  for (std::int64_t i = 0; i < gradient_length; ++i) {
    float in_turn = 0;
    for (int micro_batch = 0; micro_batch < 8; ++micro_batch) in_turn += term(micro_batch, i);
    if (in_turn != tree_sum(0, 8, i)) ++differing;
  }
  EXPECT_GT(differing, 5);
}

LOCKSTEP_TEST(GradientSync, ARankSendsOnlyItsWholeSubtrees, 3) {
  const auto own_nodes = [&](int terms) {
    const TreeSum tree(world, terms, 1);
    std::vector<Range> nodes;
    for (const PartialSum& sum : tree.own_sums()) nodes.push_back(sum.node);
    return nodes;
  };
  const std::vector<std::vector<Range>> of_eight{{{0, 2}}, {{2, 4}, {4, 5}}, {{5, 6}, {6, 8}}};
  const std::vector<std::vector<Range>> of_two{{{0, 1}}, {{1, 2}}, {}};
  EXPECT_EQ(own_nodes(8), of_eight[world.rank()]);
  EXPECT_EQ(own_nodes(2), of_two[world.rank()]);
}

TEST(GradientSync, AMasterWorkerStepIsAGatherAndABroadcastOnEveryBackend) {
  for (const char* backend : {"shm", "gloo"}) {
    on_ranks(4,
             [](Group& world) {
               const auto sync = make_gradient_sync(world, 1024);
               const auto ones = [](int, const Buffer& out) {
                 std::fill_n(out.data<float>(), 1024, 1.0F);
               };
               sync->sum(ones);
               const CallLog log(world);
               EXPECT_EQ(sync->sum(ones).gradient.data<float>()[1023], 8);
               std::vector<std::string> kinds;
               for (const Call& call : log.calls()) kinds.push_back(call.kind);
               EXPECT_THAT(kinds, ElementsAre("gather", "broadcast"));
             },
             {.job = {.backend = backend}});
  }
}

LOCKSTEP_TEST(HostGroup, MembersWithOneKeyShareTheirLeadersBuffer, 4) {
  const HostGroup host(world, world.rank() % 2 == 0 ? "even" : "odd");
  EXPECT_THAT(host.hosts(), ElementsAre(ElementsAre(0, 2), ElementsAre(1, 3)));
  EXPECT_EQ(host.leads(), world.rank() < 2);
  const SharedBuffer filled = host.share(
      2 + world.rank(), [&](const auto& append) { append(std::to_string(world.rank())); });
  EXPECT_EQ(filled.bytes, 2 + (world.rank() % 2));
  EXPECT_STREQ(static_cast<char*>(filled.memory.get()), world.rank() % 2 == 0 ? "0" : "1");

  const SharedBuffer zeros = host.share(3);
  char* const text = static_cast<char*>(zeros.memory.get());
  text[world.rank() / 2] = static_cast<char>('0' + world.rank());
  world.barrier();
  EXPECT_STREQ(text, world.rank() % 2 == 0 ? "02" : "13");
}

TEST(TreeSum, ItsGroupNeverSilentlySkipsAnotherBuffer) {
  on_ranks(
      2,
      [](Group& world) {
        const TreeSum tree(world, 2, 4);
        float own = 1;
        EXPECT_TRUE(refuses([&] { tree.group().broadcast(own, 0); }, {"only for", "tree sum"}));
        EXPECT_THROW(tree.group().broadcast(tree.own_memory(), 0), Error);
        tree.group().all_reduce(own);
        EXPECT_EQ(own, 2);
      },
      {.job = {.backend = "shm"}});
}

TEST(TreeSum, AdditionsRefuseAGapInTheirTerms) {
  float value = 0;
  const TreeSum::Additions additions{{{{0, 1}, value}}, {{{0, 2}, value}}};
  EXPECT_THROW(additions.run(), Error);
}

TEST(GradientSync, SharesFollowTheFloorRule) {
  EXPECT_PROPERTY([] {
    const auto count = *rc::gen::inRange<std::int64_t>(0, 100000);
    const auto parts = *rc::gen::inRange<std::int64_t>(1, 300);
    const auto index = *rc::gen::inRange<std::int64_t>(0, parts);
    RC_ASSERT(share_of(count, parts, index) ==
              (Range{index * count / parts, (index + 1) * count / parts}));
  });
}

}  // namespace
}  // namespace lockstep::testing

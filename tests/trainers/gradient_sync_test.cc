#include <cmath>

#include <rapidcheck.h>

#include <lockstep/trainers/gradient_sync.h>

#include "tests/support/expect.h"
#include "trainers/sync/sum_tree.h"

namespace lockstep::testing {
namespace {

constexpr std::int64_t gradient_length = 37;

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

void check_sync(const Group& group, const std::string& strategy, int micro_batches) {
  SCOPED_TRACE(std::to_string(micro_batches) + " micro-batches on " + std::to_string(group.size()));
  const auto sync = make_gradient_sync(strategy, group, gradient_length, micro_batches);
  std::vector<int> computed(micro_batches);
  for (int round = 0; round < 2; ++round) {
    const Buffer total = sync->sum([&](int micro_batch, const Buffer& gradient) {
      ++computed.at(micro_batch);
      EXPECT_EQ(reinterpret_cast<std::uintptr_t>(gradient.data()) % 256, 0);
      for (std::int64_t i = 0; i < gradient_length; ++i)
        gradient.data<float>()[i] = term(micro_batch, i);
    });
    ASSERT_EQ(total.elements(), gradient_length);
    for (std::int64_t i = 0; i < gradient_length; ++i)
      ASSERT_EQ(total.data<float>()[i], tree_sum(0, micro_batches, i));
  }
  group.all_reduce(computed);
  EXPECT_THAT(computed, Each(2));
}

LOCKSTEP_TEST(GradientSync, AddsInTheOrderOfTheTreeInAGroupOfAnySize, 6) {
  for (int size = 1; size <= world.size(); ++size) {
    // The highest ranks, so that the master is not world rank 0.
    const Group group = world.split(world.rank() >= world.size() - size ? 0 : -1);
    if (!group.is_member()) continue;
    for (const std::string& strategy : sync_strategies()) {
      for (const int micro_batches : {1, 2, 3, 5, 8, 13, 16})
        check_sync(group, strategy, micro_batches);
    }
  }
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

TEST(GradientSync, ARankSendsOnlyItsWholeSubtrees) {
  const auto nodes = [](int size, int member) {
    return detail::whole_nodes({0, 8}, detail::micro_batches_of(8, size, member));
  };
  EXPECT_THAT(nodes(4, 3), ElementsAre(Range{6, 8}));
  EXPECT_THAT(nodes(3, 1), ElementsAre(Range{2, 4}, Range{4, 5}));
  EXPECT_THAT(nodes(9, 8), ElementsAre());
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

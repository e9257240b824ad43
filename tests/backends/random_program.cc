#include "tests/backends/random_program.h"

#include <algorithm>
#include <deque>
#include <numeric>
#include <random>

#include <fmt/format.h>
#include <gtest/gtest.h>

namespace lockstep::testing {

void run_random_program(const Group& world, unsigned seed,
                        const std::function<void(int turn)>& before_turn) {
  SCOPED_TRACE(fmt::format("seed {}", seed));
  std::mt19937 random(seed);
  const auto below = [&](std::size_t limit) { return static_cast<int>(random() % limit); };
  std::deque<Trial> trials;
  std::vector<Pending> in_flight;
  for (int turn = 0; turn < random_program_turns; ++turn) {
    if (before_turn) before_turn(turn);
    std::vector<int> members(world.size());
    std::iota(members.begin(), members.end(), 0);
    if (below(2) == 0) {
      std::ranges::shuffle(members, random);
      members.resize(1 + below(members.size()));
    }
    Step step{.call = static_cast<Call>(below(10)),
              .dtype = all_dtypes.at(below(all_dtypes.size())),
              .length = below(1U << below(13)),
              .root = below(members.size()),
              .op = all_ops.at(below(all_ops.size())),
              .uneven = below(2) == 0,
              .listed = below(2) == 0,
              .salt = below(1000)};
    step.uneven = step.uneven && std::ranges::count(part_calls, step.call) > 0;
    // Members differ in whether they block.
    const bool blocks = (below(1 << 10) >> world.rank()) % 2 == 0;
    const Group group = world.subgroup(members);
    if (!group.is_member()) continue;
    Trial& trial = trials.emplace_back(group, step);
    blocks ? trial.run() : in_flight.push_back(trial.start());
  }
  for (const Pending& pending : in_flight) pending.wait();
  for (const Trial& trial : trials) EXPECT_EQ(trial.complaint(), "");
}

}  // namespace lockstep::testing

// The same eight floats, added up by 1, 2, 3 and 4 ranks. Each addition rounds, so the usual way
// gives several answers. A fixed tree gives one.
#include <array>
#include <cstdio>
#include <numeric>
#include <vector>

#include "lesson.h"

using namespace lockstep;

// Floats near 100,000,000 are 8 apart, so 1e8 + 3 is 1e8. The exact sum is 18.
constexpr std::array<float, 8> terms{1e8, 3, 3, 3, -1e8, 3, 3, 3};

/// Each rank adds its own share, and then the ranks' sums are added. The shares set the brackets.
float usual_sum(const Group& group) {
  const Range own = share_of(terms.size(), group.size(), group.rank());
  std::vector<float> sums(group.size());
  group.all_gather(std::accumulate(terms.begin() + own.begin, terms.begin() + own.end, 0.0F), sums);
  return std::accumulate(sums.begin(), sums.end(), 0.0F);
}

/// ((0 + 1) + (2 + 3)) + ((4 + 5) + (6 + 7)), whoever holds which term.
float tree_sum(const Group& group) {
  const auto sync = make_gradient_sync(group, /*length=*/1, {.micro_batches = terms.size()});
  const auto write_term = [](int i, const Buffer& out) { *out.data<float>() = terms.at(i); };
  return *sync->sum(write_term).gradient.data<float>();
}

int main(int argc, char** argv) {
  const auto body = [](Group& world) {
    const auto [a, b, c, d, e, f, g, h] = terms;
    const float alone = ((a + b) + (c + d)) + ((e + f) + (g + h));
    if (world.rank() == 0) std::printf("1e8 + 3 + 3 + 3 - 1e8 + 3 + 3 + 3 is 18. In float32:\n");

    std::vector<int> members;
    for (int rank = 0; rank < world.size(); ++rank) {
      members.push_back(rank);
      const Group group = world.subgroup(members);
      if (!group.is_member()) continue;
      const float usual = usual_sum(group);
      const float tree = tree_sum(group);
      if (tree != alone) throw std::runtime_error("the tree is not what one process gets");
      if (world.rank() == 0)
        std::printf("  world size %d: the usual sum is %2g, the fixed tree's %g\n", group.size(),
                    usual, tree);
    }
    if (world.rank() == 0) std::printf("The tree is no more exact, but it is always the same.\n");
  };
  return run(argc, argv, body, {.world_size = 4});
}

#include <array>
#include <numeric>
#include <vector>

#include "lesson.h"

using namespace lockstep;

constexpr const char* about = R"(
Lesson 7: why the number of ranks can change a sum.
Groups of 1, 2, 3 and 4 ranks add the same eight floats. Each addition rounds, so
the usual way gives several answers. Adding in a fixed order gives one.
)";

// Floats near 100,000,000 are 8 apart, so 1e8 + 3 rounds to 1e8.
constexpr std::array<float, 8> terms{1e8, 3, 3, 3, -1e8, 3, 3, 3};

/// Each rank adds its own share, and then the ranks' sums are added. So the order of the additions
/// depends on where the shares begin and end.
float usual_sum(const Group& group) {
  const Range own = share_of(terms.size(), group.size(), group.rank());
  std::vector<float> sums(group.size());
  group.all_gather(std::accumulate(terms.begin() + own.begin, terms.begin() + own.end, 0.0F), sums);
  return std::accumulate(sums.begin(), sums.end(), 0.0F);
}

/// Lockstep's gradient sync always adds ((0 + 1) + (2 + 3)) + ((4 + 5) + (6 + 7)), whichever rank
/// holds each term.
float tree_sum(const Group& group) {
  const auto sync = make_gradient_sync(group, /*length=*/1, {.micro_batches = terms.size()});
  const auto write_term = [](int i, const Buffer& out) { *out.data<float>() = terms.at(i); };
  return *sync->sum(write_term).gradient.data<float>();
}

int main(int argc, char** argv) {
  lesson::read_flags(argc, argv, about);
  const auto body = [](Group& world) {
    const auto [a, b, c, d, e, f, g, h] = terms;
    const float alone = ((a + b) + (c + d)) + ((e + f) + (g + h));
    lesson::print_once(world, "1e8 + 3 + 3 + 3 - 1e8 + 3 + 3 + 3 is %g. In float32:\n",
                       std::accumulate(terms.begin(), terms.end(), 0.0));

    std::vector<int> members;
    for (int rank = 0; rank < world.size(); ++rank) {
      members.push_back(rank);
      const Group group = world.subgroup(members);
      if (!group.is_member()) continue;
      const float usual = usual_sum(group);
      const float tree = tree_sum(group);
      if (tree != alone) throw std::runtime_error("the tree is not what one process gets");
      lesson::print_once(world, "  world size %d: the usual sum is %2g, the fixed tree's %g\n",
                         group.size(), usual, tree);
    }
    lesson::print_once(world, "The tree is no more exact, but it is always the same.\n");
  };
  return run(argc, argv, body, {.world_size = 4});
}

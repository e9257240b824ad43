#include <algorithm>
#include <cmath>

#include <lockstep/tensor/ops.h>

#include "trainers/layout/mosaic.h"

namespace lockstep::detail {
namespace {

constexpr std::int64_t floats_in_a_round = 1 << 19;

struct CopyRuns {
  const std::int64_t* table;
  const float* in;
  float* out;

  LOCKSTEP_FORMULA void operator()(std::int64_t row, auto lanes) const {
    const std::int64_t* const run = table + (3 * row);
    for (std::int64_t i = lanes.first; i < run[2]; i += lanes.step)
      out[run[1] + i] = in[run[0] + i];
  }
};

struct NormsOfRuns {
  const std::int64_t* table;
  const float* in;
  float* out;

  LOCKSTEP_FORMULA void operator()(std::int64_t row, auto lanes) const {
    const std::int64_t* const run = table + (3 * row);
    const float* const x = in + run[0];
    const float squares =
        lanes.template sum<0>(0, run[2], [x](std::int64_t i) { return x[i] * x[i]; });
    if (lanes.first == 0) out[run[1]] = std::sqrt(squares);
  }
};

template <class Kernel>
void for_each_run(const Tensor& table, const ConstView& in, const View& out) {
  if (table.elements() == 0) return;
  for_each_row(out.device(), table.elements() / 3,
               Kernel{table.data<std::int64_t>(), elements_of(in), out.data<float>()});
}

/// A run of the whole array, and the member that answers for it.
struct Tile {
  Patch run;
  int member;
};

/// In order, and without those that repeat others.
std::vector<Tile> tiles_of(const std::vector<Places>& everyones) {
  std::vector<Tile> all;
  for (int member = 0; member < std::ssize(everyones); ++member) {
    everyones[member].for_each_run({0, everyones[member].length()},
                                   [&](const Patch& run) { all.push_back({run, member}); });
  }
  std::ranges::stable_sort(all, {}, [](const Tile& tile) { return tile.run.whole; });
  std::vector<Tile> tiles;
  std::int64_t covered = 0;
  for (const auto& [run, member] : all) {
    const std::int64_t repeated = covered - run.whole;
    if (repeated >= run.length) continue;
    tiles.push_back({{run.own + repeated, covered, run.length - repeated}, member});
    covered = run.whole + run.length;
  }
  return tiles;
}

}  // namespace

// Every member goes through all blocks in the same way, and notes what is its own to do.
MosaicNorm::MosaicNorm(const Mosaic& mosaic, Device device)
    : group_(mosaic.group_),
      norms_(Tensor::empty({(mosaic.length_ + block_length - 1) / block_length}, device)) {
  const int rank = group_.rank();
  const auto on_device = [&](const Table& table) {
    return Tensor::of({std::ssize(table)}, table).to(device);
  };
  Table whole_blocks;
  Table blocks;
  std::vector<Table> sent(group_.size());  // By member. The places in the two boxes come last.
  std::vector<Table> received(group_.size());
  std::int64_t in_round = 0;

  const auto end_round = [&] {
    if (room_.elements() == 0) room_ = Tensor::empty({3, floats_in_a_round}, device);
    // Lays the members' runs end to end in a box, whose places go into that column.
    const auto fill_box = [&](std::vector<Table>& tables, int column, const View& box) {
      Table all;
      std::vector<Buffer> parts;
      std::int64_t at = 0;
      for (Table& table : tables) {
        const std::int64_t begin = at;
        for (std::size_t i = 0; i < table.size(); i += 3)
          table[i + column] = std::exchange(at, at + table[i + 2]);
        parts.push_back(box.slice(0, begin, at));
        all.insert(all.end(), table.begin(), table.end());
        table.clear();
      }
      return std::pair(on_device(all), parts);
    };
    auto [to_outbox, outbox] = fill_box(sent, 1, room_.select(0, 0));
    auto [from_inbox, inbox] = fill_box(received, 0, room_.select(0, 1));
    rounds_.push_back({std::move(to_outbox), outbox, inbox, std::move(from_inbox),
                       on_device(std::exchange(blocks, {}))});
    in_round = 0;
  };

  const std::vector<Tile> tiles = tiles_of(mosaic.everyones_);
  auto tile = tiles.begin();
  const auto end_of = [](auto one) { return one->run.whole + one->run.length; };
  for (std::int64_t block = 0; block < norms_.elements(); ++block) {
    const Range range{block * block_length, std::min((block + 1) * block_length, mosaic.length_)};
    while (end_of(tile) <= range.begin) ++tile;
    auto last = tile;
    while (end_of(last) < range.end) ++last;
    const auto own_place = [](auto one, std::int64_t at) {
      return one->run.own + at - one->run.whole;
    };
    if (last == tile) {
      if (tile->member == rank)
        whole_blocks.insert(whole_blocks.end(),
                            {own_place(tile, range.begin), block, range.size()});
      continue;
    }
    const int judge = tile[block % (last - tile + 1)].member;  // They take turns.
    for (auto one = tile; one <= last; ++one) {
      const std::int64_t begin = std::max(one->run.whole, range.begin);
      const Table run{own_place(one, begin), in_round + begin - range.begin,
                      std::min(end_of(one), range.end) - begin};
      if (one->member == rank) std::ranges::copy(run, std::back_inserter(sent[judge]));
      if (judge == rank) std::ranges::copy(run, std::back_inserter(received[one->member]));
    }
    if (judge == rank) blocks.insert(blocks.end(), {in_round, block, range.size()});
    in_round += block_length;
    if (in_round == floats_in_a_round) end_round();
  }
  if (in_round > 0) end_round();
  whole_blocks_ = on_device(whole_blocks);
}

void MosaicNorm::compute(const ConstView& values, const View& out) {
  fill(norms_, 0);
  for_each_run<NormsOfRuns>(whole_blocks_, values, norms_);
  for (const Round& round : rounds_) {
    for_each_run<CopyRuns>(round.to_outbox, values, room_.select(0, 0));
    group_.all_to_allv(round.outbox, round.inbox);
    for_each_run<CopyRuns>(round.from_inbox, room_.select(0, 1), room_.select(0, 2));
    for_each_run<NormsOfRuns>(round.blocks, room_.select(0, 2), norms_);
  }
  group_.all_reduce(norms_);  // Each is 0 on all members but one, so any order is exact.
  norm(norms_, out);
}

}  // namespace lockstep::detail

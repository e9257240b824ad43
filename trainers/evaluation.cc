#include "trainers/evaluation.h"

#include <algorithm>
#include <array>
#include <numeric>

#include <lockstep/tensor/ops.h>

#include "base/errors.h"
#include "base/trace/recorder.h"
#include "trainers/agreement.h"
#include "trainers/feed.h"

namespace lockstep::detail {
namespace {

/// Each token or pixel gets many values in a model, so a block has fewer sequences or images.
std::int64_t rows_per_block(const Dataset& data) {
  const Shape shape = data.input_shape();
  const std::int64_t most_inputs = data.input_dtype() == DType::int64 ? 256 : 16384;
  if (data.input_dtype() != DType::int64 && shape.axes() != 3) return 256;
  return std::max<std::int64_t>(most_inputs / std::max<std::int64_t>(shape.elements(), 64), 1);
}

}  // namespace

std::int64_t blocks_of(const Dataset& data) {
  return (data.size() + rows_per_block(data) - 1) / rows_per_block(data);
}

void score_blocks(const nn::Model& model, const Dataset& data, const Range& blocks, nn::Pass pass,
                  const std::function<void(const ScoredBlock&)>& use) {
  Feed feed(data, model.device());
  nn::Context context;
  std::vector<std::int64_t> indices;
  const std::int64_t block_rows = rows_per_block(data);
  pass.forward_only = true;
  for (std::int64_t block = blocks.begin; block < blocks.end; ++block) {
    pass.first_sample = block * block_rows;
    indices.resize(std::min(block_rows, data.size() - pass.first_sample));
    std::iota(indices.begin(), indices.end(), pass.first_sample);
    const auto [inputs, targets] = feed.fetch(indices);
    const Phase phase("forward");
    use({block, model.forward(inputs, context, pass), targets, context});
  }
}

void for_each_output(const nn::Model& model, const Dataset& data,
                     const std::function<void(const Tensor&, const Tensor&)>& use) {
  score_blocks(model, data, {0, blocks_of(data)}, {}, [&](const ScoredBlock& block) {
    use(to(block.outputs, Device::cpu), to(block.targets, Device::cpu));
  });
}

Evaluation evaluate(const Group& group, const nn::Model& model, const nn::Loss& loss,
                    const Dataset& data, const nn::Pass& pass) {
  const Phase phase("evaluate");
  check_agreement(group, {{"number of samples to evaluate on", std::to_string(data.size())}},
                  "Give every rank the same data.");
  if (data.size() < 1) bad_argument("there are no samples to evaluate on");

  // A block's result is 0 on all members but one, so the all-reduce is exact in any order.
  std::vector<double> losses(blocks_of(data));
  std::array<std::int64_t, 2> counts{};
  auto& [judged, correct] = counts;
  const Range own = share_of(blocks_of(data), group.size(), group.rank());
  score_blocks(model, data, own, pass, [&](const ScoredBlock& block) {
    losses[block.index] = sum(loss.compute(block.outputs, block.targets, block.context).losses);
    if (const auto count = loss.count_correct(block.outputs, block.targets)) {
      judged += block.outputs.shape()[0];
      correct += *count;
    }
  });
  group.all_reduce(losses);
  group.all_reduce(counts);

  const auto samples = static_cast<double>(data.size());
  Evaluation result{data.size(), std::accumulate(losses.begin(), losses.end(), 0.0) / samples};
  if (judged > 0) result.accuracy = static_cast<double>(correct) / static_cast<double>(judged);
  return result;
}

}  // namespace lockstep::detail

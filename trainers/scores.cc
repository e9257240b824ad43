#include "trainers/scores.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <lockstep/base/detail/call_site.h>
#include <lockstep/tensor/ops.h>
#include <lockstep/trainers/predict.h>

#include "base/errors.h"
#include "base/trace/recorder.h"
#include "trainers/evaluation.h"
#include "trainers/feed.h"

namespace lockstep {
namespace detail {
namespace {

bool is_squared_error(const nn::Loss& loss) {
  return dynamic_cast<const nn::MeanSquaredError*>(&loss) != nullptr;
}

std::vector<std::int64_t> count_classes(const Group& group, const Dataset& data,
                                        std::size_t classes) {
  constexpr std::int64_t rows = 64;
  std::vector<std::int64_t> counts(classes);
  Feed feed(data, Device::cpu);
  const Range own = share_of(data.size(), group.size(), group.rank());
  std::vector<std::int64_t> indices;
  for (std::int64_t first = own.begin; first < own.end; first += rows) {
    indices.resize(std::min(rows, own.end - first));
    std::iota(indices.begin(), indices.end(), first);
    for (const std::size_t label :
         std::span(feed.fetch(indices).targets.data<std::int64_t>(), indices.size())) {
      if (label < classes) ++counts[label];
    }
  }
  group.all_reduce(counts);
  return counts;
}

Figures figures_of_regression(const Group& group, const nn::Model& model, const Dataset& test,
                              const Preprocessing& how) {
  // For each block, each target's squared errors and then the squares of all targets. A block's
  // sums are 0 on all members but one, so they add up to the same bits at any world size.
  const std::int64_t width = how.outputs;
  std::vector<double> sums(blocks_of(test) * (width + 1));
  score_blocks(model, test, share_of(blocks_of(test), group.size(), group.rank()), {},
               [&](const ScoredBlock& block) {
                 const Tensor outputs = to(block.outputs, Device::cpu);
                 const Tensor targets = to(block.targets, Device::cpu);
                 const auto own = std::span(sums).subspan(block.index * (width + 1), width + 1);
                 for (std::int64_t i = 0; i < targets.elements(); ++i) {
                   const double target = targets.data()[i];
                   own[i % width] += (outputs.data()[i] - target) * (outputs.data()[i] - target);
                   own[width] += target * target / static_cast<double>(width);
                 }
               });
  group.all_reduce(sums);
  const auto root_mean = [&](std::int64_t column) {
    double total = 0;
    for (std::size_t at = column; at < sums.size(); at += width + 1) total += sums[at];
    return std::sqrt(total / static_cast<double>(test.size()));
  };
  // Targets are standardised, so their mean is 0.
  if (width == 1) return {{"baseline_rmse", root_mean(1) * how.target_scalings[0].scale}};
  Figures figures{{"baseline_rmse", root_mean(width)}};
  for (std::int64_t i = 0; i < width; ++i)
    figures[fmt::format("test_rmse_{}", i)] = root_mean(i) * how.target_scalings[i].scale;
  return figures;
}

}  // namespace

Figures figures_of(const Evaluation& test, const nn::Loss& loss, const Preprocessing* how) {
  Figures figures{{"test_loss", test.loss}};
  if (test.accuracy) figures["test_accuracy"] = *test.accuracy;
  // Several targets have no unit in common, so their joint error stays standardised.
  const bool has_unit = how != nullptr && how->target_scalings.size() == 1;
  if (is_squared_error(loss))
    figures["test_rmse"] = std::sqrt(test.loss) * (has_unit ? how->target_scalings[0].scale : 1);
  return figures;
}

Figures further_figures(const Group& group, const nn::Model& model, const nn::Loss& loss,
                        const Dataset& test, const Preprocessing& how) {
  const Phase phase("evaluate");
  const std::int64_t width = test.target_shape().elements();
  if (is_squared_error(loss) && width == how.outputs && width == std::ssize(how.target_scalings))
    return figures_of_regression(group, model, test, how);
  if (!how.classifies() || width != 1 || test.target_dtype() != DType::int64) return {};
  const std::int64_t right = std::ranges::max(count_classes(group, test, how.labels.size()));
  return {{"baseline_accuracy", static_cast<double>(right) / static_cast<double>(test.size())}};
}

}  // namespace detail

std::map<std::string, double> score(const Group& group, const nn::Model& model,
                                    const nn::Loss& loss, const PreparedInputs& data,
                                    Group::Where where) {
  const detail::CallSite site(where);
  const Evaluation test = lockstep::evaluate(group, model, loss, data.samples, where);
  detail::Figures figures = detail::figures_of(test, loss, &data.preprocessing);
  figures.merge(detail::further_figures(group, model, loss, data.samples, data.preprocessing));
  return figures;
}

Evaluation evaluate(const Group& group, const nn::Model& model, const nn::Loss& loss,
                    const Dataset& data, Group::Where where) {
  const detail::CallSite site(where);
  return detail::evaluate(group, model, loss, data, nn::Pass{});
}

}  // namespace lockstep

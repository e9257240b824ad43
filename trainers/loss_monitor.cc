#include "trainers/loss_monitor.h"

#include <cmath>

#include <lockstep/tensor/ops.h>

#include "base/errors.h"
#include "base/text.h"
#include "trainers/agreement.h"

namespace lockstep::detail {

bool is_finite(const ConstView& x) {
  return x.elements() == 0 || (std::isfinite(min(x)) && std::isfinite(max(x)));
}

void report_divergence(const std::string& finding, std::vector<int> ranks) {
  throw Error(ErrorKind::diverged,
              fmt::format("training diverged: {}. Try a lower learning rate or clipping, and check "
                          "the data for values that are not finite.",
                          finding),
              std::move(ranks));
}

LossMonitor::LossMonitor(Group group, int micro_batches, Device device)
    : group_(std::move(group)),
      own_losses_(Tensor::zeros({std::ssize(figures_), micro_batches}, device)) {}

double LossMonitor::checked_loss_sum(std::int64_t step) {
  const double loss_sum = figures(step).loss_sum.value();
  if (!std::isfinite(loss_sum)) {
    // Every member has the same sum, so all come here in the same step.
    const std::vector<int> ranks = ranks_where(group_, !is_finite(own_losses(step)));
    report_divergence(fmt::format("the loss is {} at step {}{}", std::abs(loss_sum), step + 1,
                                  ranks.empty() ? "" : ", on " + name_ranks(ranks)),
                      ranks);
  }
  if (!std::isfinite(figures(step).norm.value()))
    report_divergence(fmt::format("the gradient's norm is not finite at step {}", step + 1));
  return loss_sum;
}

void LossMonitor::review_steps_before(std::int64_t end, const Sampler& sampler,
                                      Progress& progress) {
  for (; steps_reviewed < end; ++steps_reviewed) {
    const double loss_sum = checked_loss_sum(steps_reviewed);
    const Range samples = sampler.place_in_epoch(steps_reviewed);
    epoch_loss_sum = loss_sum + (samples.begin == 0 ? 0 : epoch_loss_sum);
    progress.batch_loss = loss_sum / static_cast<double>(samples.size());
    progress.epoch_loss = epoch_loss_sum / static_cast<double>(samples.end);
  }
}

}  // namespace lockstep::detail

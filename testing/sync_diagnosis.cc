// Names a wrong gradient by the mistake that gives the same numbers.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include <fmt/format.h>

#include "testing/sync_step.h"

namespace lockstep::testing {
namespace {

/// The first element that is off, if any.
std::optional<std::size_t> first_gap(const std::vector<float>& result, const Values& expected,
                                     double tolerance) {
  double scale = 1;
  for (const double value : expected) scale = std::max(scale, std::abs(value));
  for (std::size_t i = 0; i < expected.size(); ++i) {
    if (!std::isfinite(expected[i]) || !(std::abs(result[i] - expected[i]) <= tolerance * scale))
      return i;
  }
  return std::nullopt;
}

/// Where the first wrong result is.
struct Place {
  std::size_t step;
  std::size_t parameter;
  int rank;
};

/// Several mistakes can give the same numbers in one step. So a mistake must explain every step up
/// to the wrong one. Among those that do, the best is the one that explains the most steps.
std::optional<std::string> find_mistake(const std::vector<SyncStep>& steps, const Place& wrong,
                                        double tolerance) {
  const std::vector<Mistake> candidates =
      mistakes_in(steps, wrong.step, wrong.parameter, wrong.rank);
  std::vector<int> fits(candidates.size());
  std::vector<bool> is_out(candidates.size());
  for (std::size_t step = 0; step < steps.size(); ++step) {
    const std::vector<Mistake> mistakes = mistakes_in(steps, step, wrong.parameter, wrong.rank);
    for (std::size_t i = 0; i < mistakes.size(); ++i) {
      const std::optional<Values>& result = mistakes[i].result;
      if (!result) continue;
      if (!first_gap(steps[step].results[wrong.rank][wrong.parameter], *result, tolerance)) {
        ++fits[i];
      } else if (step <= wrong.step + (candidates[i].result ? 0 : 1)) {
        is_out[i] = true;
      }
    }
  }
  for (std::size_t i = 0; i < fits.size(); ++i) fits[i] = is_out[i] ? 0 : fits[i];
  const auto best = std::ranges::max_element(fits);
  return *best > 0 ? std::optional(candidates[best - fits.begin()].reason) : std::nullopt;
}

bool has_empty_share(const SyncStep& step) {
  return std::ranges::any_of(step.by_rank, [](const auto& own) {
    return std::ranges::count(own, 0, &MicroBatch::samples) > 0;
  });
}

std::optional<std::string> explain(const std::vector<SyncStep>& steps, const Place& wrong,
                                   double tolerance) {
  const SyncStep& step = steps[wrong.step];
  const std::vector<float>& result = step.results[wrong.rank][wrong.parameter];
  if (!std::ranges::all_of(result, [](float x) { return std::isfinite(x); }))
    return has_empty_share(step)
               ? "it is not finite, as after a division by an empty share's 0 samples"
               : "it is not finite";
  if (auto reason = find_mistake(steps, wrong, tolerance)) return reason;
  if (result.size() < 10) return std::nullopt;  // A few numbers fit anything.

  const Values right = right_result(step, wrong.parameter);
  const double factor = std::inner_product(right.begin(), right.end(), result.begin(), 0.0) /
                        std::inner_product(right.begin(), right.end(), right.begin(), 0.0);
  Values scaled = right;
  for (double& value : scaled) value *= factor;
  if (factor != 0 && !first_gap(result, scaled, tolerance))
    return fmt::format("a wrong divisor: the sum over the samples is divided by {:.6g}, not {:g}",
                       samples_in(step) / factor, samples_in(step));
  if (!first_gap(result, right, 0.01))
    return "precision is lost, as in half floats. If that is meant, raise the tolerance";
  return std::nullopt;
}

std::string describe(const std::vector<SyncStep>& steps, const Place& wrong, std::size_t element,
                     double tolerance) {
  const SyncStep& step = steps[wrong.step];
  const std::vector<float>& result = step.results[wrong.rank][wrong.parameter];
  const auto differs = [&](const Gradient& other) {
    return std::isfinite(result[element]) &&
           first_gap(other[wrong.parameter], {result.begin(), result.end()}, tolerance);
  };
  const std::optional<std::string> reason = explain(steps, wrong, tolerance);
  return fmt::format(
      "element {} is {:.6g} on rank {}, but {:.6g} in one process.\nLikely reason: {}.", element,
      result[element], wrong.rank, right_result(step, wrong.parameter)[element],
      std::ranges::any_of(step.results, differs)
          ? "ranks disagree" + (reason ? ", and " + *reason : "")
          : reason.value_or("none that this check knows"));
}

std::optional<std::string> judge_parameter(const SyncCheckOptions& check,
                                           const std::vector<SyncStep>& steps, std::size_t step,
                                           std::size_t parameter) {
  const std::vector<Gradient>& results = steps[step].results;
  const Values right = right_result(steps[step], parameter);
  for (int rank = 0; rank < std::ssize(results); ++rank) {
    if (const auto element = first_gap(results[rank][parameter], right, check.tolerance))
      return describe(steps, {step, parameter, rank}, *element, check.tolerance);
  }
  for (std::size_t rank = 1; check.same_bits_on_all_ranks && rank < results.size(); ++rank) {
    if (std::memcmp(results[rank][parameter].data(), results[0][parameter].data(),
                    right.size() * sizeof(float)) == 0)
      continue;
    return fmt::format(
        "it is close on all ranks, but rank {} has other bits than rank 0.\nLikely reason: ranks "
        "disagree, as when each adds in an order of its own; their weights will drift apart.",
        rank);
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> judge(const SyncCheckOptions& check,
                                 const std::vector<SyncStep>& steps) {
  for (std::size_t step = 0; step < steps.size(); ++step) {
    for (std::size_t parameter = 0; parameter < check.parameters.size(); ++parameter) {
      if (const auto finding = judge_parameter(check, steps, step, parameter))
        return fmt::format("{}, \"{}\" is the first wrong parameter:\n{}", steps[step].name,
                           check.parameters[parameter].name, *finding);
    }
  }
  return std::nullopt;
}

}  // namespace lockstep::testing

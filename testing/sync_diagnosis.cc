// Names a wrong gradient by the mistake that gives the same numbers.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include <fmt/format.h>

#include "testing/sync_step.h"

namespace lockstep::testing {
namespace {

/// One parameter's gradient.
using Values = std::vector<double>;

struct Mistake {
  std::string reason;
  std::optional<Values> result;  ///< Unless that cannot be told, as of a stale first step.
};

using Mistakes = std::vector<Mistake>;

/// How much the micro-batch with that many samples counts.
using Weighting = std::function<double(int rank, int micro_batch, double samples)>;

Values operator*(double factor, Values values) {
  for (double& value : values) value *= factor;
  return values;
}

Values operator+(Values a, const Values& b) {
  std::ranges::transform(a, b, a.begin(), std::plus());
  return a;
}

double by_samples(int /*rank*/, int /*micro_batch*/, double samples) { return samples; }

Weighting with_rank(int special, double own, double others) {
  return [=](int rank, int, double samples) { return samples * (rank == special ? own : others); };
}

Weighting only_micro_batch(int kept) {
  return [=](int, int i, double samples) { return i == kept ? samples : 0; };
}

/// One parameter's gradients in one step.
struct Terms {
  const SyncStep& step;
  std::size_t parameter;

  int ranks() const { return static_cast<int>(step.by_rank.size()); }
  int accumulation() const { return static_cast<int>(step.by_rank[0].size()); }

  double total(const Weighting& weighting = by_samples) const {
    double total = 0;
    for (int rank = 0; rank < ranks(); ++rank) {
      for (int i = 0; i < accumulation(); ++i)
        total += weighting(rank, i, static_cast<double>(step.by_rank[rank][i].samples));
    }
    return total;
  }

  Values sum(const Weighting& weighting = by_samples) const {
    Values sum(step.by_rank[0][0].gradient[parameter].size());
    for (int rank = 0; rank < ranks(); ++rank) {
      for (int i = 0; i < accumulation(); ++i) {
        const auto& [samples, gradient] = step.by_rank[rank][i];
        const double weight = weighting(rank, i, static_cast<double>(samples));
        for (std::size_t at = 0; at < sum.size(); ++at) sum[at] += weight * gradient[parameter][at];
      }
    }
    return sum;
  }

  Values mean(const Weighting& weighting = by_samples) const {
    return (1 / total(weighting)) * sum(weighting);
  }
};

void add_wrong_divisors(const Terms& terms, Mistakes& mistakes) {
  const Values right = terms.mean();
  for (const auto& [factor, over] :
       {std::pair<double, const char*>{terms.ranks(), "ranks"},
        {terms.accumulation(), "micro-batches"},
        {terms.ranks() * terms.accumulation(), "ranks and micro-batches"},
        {terms.total(), "samples"}}) {
    mistakes.push_back(
        {fmt::format("summed instead of averaged over the {}: it is {:g} times too large", over,
                     factor),
         factor * right});
    mistakes.push_back(
        {fmt::format("divided once too often by the number of {}: it is {:g} times too small", over,
                     factor),
         (1 / factor) * right});
  }
}

void add_means_of_means(const Terms& terms, Mistakes& mistakes) {
  const auto ranks_alike = [&](int rank, int, double samples) {
    return samples / std::max(terms.total(with_rank(rank, 1, 0)), 1.0);
  };
  const auto passes_alike = [&](int, int i, double samples) {
    return samples / std::max(terms.total(only_micro_batch(i)), 1.0);
  };
  for (const Values& result :
       {terms.mean([](int, int, double) { return 1; }),
        terms.mean([](int, int, double samples) { return samples > 0 ? 1 : 0; }),
        terms.mean(ranks_alike), (1.0 / terms.ranks()) * terms.sum(ranks_alike),
        terms.mean([&](int rank, int, double) { return terms.total(with_rank(rank, 1, 0)); }),
        terms.mean(passes_alike)}) {
    mistakes.push_back(
        {"a mean of means, in which shares of unequal size count alike. Weight each by its "
         "samples, and divide by the total",
         result});
  }
}

void add_miscounts(const Terms& terms, int own_rank, Mistakes& mistakes) {
  // The divisor may be the true total, or be miscounted too.
  const auto add = [&](const std::string& reason, const Weighting& weighting) {
    mistakes.push_back({reason, (1 / terms.total()) * terms.sum(weighting)});
    mistakes.push_back({reason, terms.mean(weighting)});
  };
  add(fmt::format("rank {} has only its own gradient, as when a result is not broadcast or not "
                  "awaited, or all gradients land in one buffer",
                  own_rank),
      with_rank(own_rank, 1, 0));
  for (int rank = 0; rank < terms.ranks(); ++rank) {
    add(fmt::format("rank {} is dropped", rank), with_rank(rank, 0, 1));
    add(fmt::format("rank {} is counted twice", rank), with_rank(rank, 2, 1));
    add(fmt::format("only rank {} counts, as when all gradients land in one buffer", rank),
        with_rank(rank, 1, 0));
  }
  add("only the first micro-batch counts: they are not accumulated", only_micro_batch(0));
  add("only the last micro-batch counts: they are not accumulated",
      only_micro_batch(terms.accumulation() - 1));
}

void add_stale(const std::vector<SyncStep>& steps, std::size_t index, std::size_t parameter,
               int own_rank, Mistakes& mistakes) {
  const Terms terms{steps[index], parameter};
  const std::size_t previous = index > 0 ? index - 1 : 0;
  const Terms before{steps[previous], parameter};
  const auto add = [&](const std::string& how, const Values& result) {
    mistakes.push_back(
        {"a stale gradient: " + how, index > 0 ? std::optional(result) : std::nullopt});
  };
  add("this is the step before's", before.mean());

  const std::string not_zeroed = "the step before's is still in it, as when a buffer is not zeroed";
  const std::vector<float>& kept = steps[previous].results[own_rank][parameter];
  for (const double copies : {1, terms.ranks()}) {
    for (const double divisor : {1.0, terms.total()})
      add(not_zeroed, terms.mean() + (copies / divisor * Values(kept.begin(), kept.end())));
  }
  Values all_so_far = terms.sum();
  for (std::size_t i = 0; i < index; ++i)
    all_so_far = std::move(all_so_far) + Terms{steps[i], parameter}.sum();
  add(not_zeroed, (1 / terms.total()) * all_so_far);

  for (int rank = 0; rank < terms.ranks(); ++rank) {
    add(fmt::format("rank {}'s part is the step before's", rank),
        (1 / terms.total()) *
            (terms.sum(with_rank(rank, 0, 1)) + before.sum(with_rank(rank, 1, 0))));
  }
}

/// As `rank` would see them in step `index`. The list is in the same order for every step.
Mistakes mistakes_in(const std::vector<SyncStep>& steps, std::size_t index, std::size_t parameter,
                     int rank) {
  const Terms terms{steps[index], parameter};
  Mistakes mistakes;
  add_wrong_divisors(terms, mistakes);
  add_means_of_means(terms, mistakes);
  add_miscounts(terms, rank, mistakes);
  add_stale(steps, index, parameter, rank, mistakes);
  return mistakes;
}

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
  const Mistakes candidates = mistakes_in(steps, wrong.step, wrong.parameter, wrong.rank);
  std::vector<int> fits(candidates.size());
  std::vector<bool> is_out(candidates.size());
  for (std::size_t step = 0; step < steps.size(); ++step) {
    const Mistakes mistakes = mistakes_in(steps, step, wrong.parameter, wrong.rank);
    for (std::size_t i = 0; i < mistakes.size(); ++i) {
      const std::optional<Values>& result = mistakes[i].result;
      if (!result || is_out[i]) continue;
      if (!first_gap(steps[step].results[wrong.rank][wrong.parameter], *result, tolerance)) {
        ++fits[i];
      } else if (step <= wrong.step + (candidates[i].result ? 0 : 1)) {
        is_out[i] = true;
        fits[i] = 0;
      }
    }
  }
  const auto best = std::ranges::max_element(fits);
  return *best > 0 ? std::optional(candidates[best - fits.begin()].reason) : std::nullopt;
}

std::optional<std::string> explain(const std::vector<SyncStep>& steps, const Place& wrong,
                                   double tolerance) {
  const Terms terms{steps[wrong.step], wrong.parameter};
  const std::vector<float>& result = terms.step.results[wrong.rank][wrong.parameter];
  if (!std::ranges::all_of(result, [](float x) { return std::isfinite(x); })) {
    const double empty_shares =
        terms.total([](int, int, double samples) { return samples == 0 ? 1 : 0; });
    if (empty_shares == 0) return "it is not finite";
    return "it is not finite, as after a division by an empty share's 0 samples";
  }
  if (auto reason = find_mistake(steps, wrong, tolerance)) return reason;
  if (result.size() < 10) return std::nullopt;  // A few numbers fit anything.

  const Values right = terms.mean();
  const double factor = std::inner_product(right.begin(), right.end(), result.begin(), 0.0) /
                        std::inner_product(right.begin(), right.end(), right.begin(), 0.0);
  if (factor != 0 && !first_gap(result, factor * right, tolerance))
    return fmt::format("a wrong divisor: the sum over the samples is divided by {:.6g}, not {:g}",
                       terms.total() / factor, terms.total());
  if (!first_gap(result, right, 0.01))
    return "precision is lost, as in half floats. If that is meant, raise the tolerance";
  return std::nullopt;
}

std::optional<std::string> judge_parameter(const SyncCheckOptions& check,
                                           const std::vector<SyncStep>& steps, std::size_t step,
                                           std::size_t parameter) {
  const std::vector<Gradient>& results = steps[step].results;
  const Values right = Terms{steps[step], parameter}.mean();
  for (int rank = 0; rank < std::ssize(results); ++rank) {
    const std::vector<float>& result = results[rank][parameter];
    const std::optional<std::size_t> element = first_gap(result, right, check.tolerance);
    if (!element) continue;
    const auto differs = [&](const Gradient& other) {
      return first_gap(other[parameter], {result.begin(), result.end()}, check.tolerance)
          .has_value();
    };
    std::optional<std::string> reason = explain(steps, {step, parameter, rank}, check.tolerance);
    if (std::isfinite(result[*element]) && std::ranges::any_of(results, differs))
      reason = "ranks disagree" + (reason ? ", and " + *reason : "");
    return fmt::format(
        "element {} is {:.6g} on rank {}, but {:.6g} in one process.\nLikely reason: {}.", *element,
        result[*element], rank, right[*element], reason.value_or("none that this check knows"));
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

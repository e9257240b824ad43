// Names a wrong gradient by making each well-known mistake, and seeing which gives the same
// numbers.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include <fmt/format.h>

#include "testing/sync_step.h"

namespace lockstep::testing {
namespace {

using Values = std::vector<double>;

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

/// One parameter's gradients in one step.
class Terms {
 public:
  Terms(const SyncStep& step, std::size_t parameter) : step_(step), parameter_(parameter) {}

  int ranks() const { return static_cast<int>(step_.by_rank.size()); }
  int accumulation() const { return static_cast<int>(step_.by_rank[0].size()); }

  double total(const Weighting& weighting) const {
    double total = 0;
    each([&](int rank, int i, double samples, const auto&) {
      total += weighting(rank, i, samples);
    });
    return total;
  }

  Values sum(const Weighting& weighting) const {
    Values sum(step_.by_rank[0][0].gradient[parameter_].size());
    each([&](int rank, int i, double samples, const std::vector<float>& gradient) {
      sum = sum + (weighting(rank, i, samples) * Values(gradient.begin(), gradient.end()));
    });
    return sum;
  }

  Values mean(const Weighting& weighting) const { return (1 / total(weighting)) * sum(weighting); }

 private:
  template <class Visit>
  void each(Visit visit) const {
    for (int rank = 0; rank < ranks(); ++rank) {
      for (int i = 0; i < accumulation(); ++i) {
        const MicroBatch& batch = step_.by_rank[rank][i];
        visit(rank, i, static_cast<double>(batch.samples), batch.gradient[parameter_]);
      }
    }
  }

  const SyncStep& step_;
  std::size_t parameter_;
};

double by_samples(int /*rank*/, int /*micro_batch*/, double samples) { return samples; }

Weighting with_rank(int special, double own, double others) {
  return [=](int rank, int, double samples) { return samples * (rank == special ? own : others); };
}

/// The first element that is off, if any.
std::optional<std::size_t> first_gap(const std::vector<float>& result, const Values& right,
                                     double tolerance) {
  for (std::size_t i = 0; i < right.size(); ++i) {
    if (!(std::abs(result[i] - right[i]) <= tolerance * std::max(1.0, std::abs(right[i]))))
      return i;
  }
  return std::nullopt;
}

using Mistakes = std::vector<std::pair<std::string, Values>>;

void add_wrong_divisors(const Terms& terms, Mistakes& mistakes) {
  const Values right = terms.mean(by_samples);
  const int ranks = terms.ranks();
  const int accumulation = terms.accumulation();
  for (const auto& [factor, over] : {std::pair<double, const char*>{ranks, "ranks"},
                                     {accumulation, "micro-batches"},
                                     {ranks * accumulation, "ranks and micro-batches"},
                                     {terms.total(by_samples), "samples"}}) {
    mistakes.emplace_back(
        fmt::format("summed instead of averaged over the {}: it is {:g} times too large", over,
                    factor),
        factor * right);
    mistakes.emplace_back(
        fmt::format("divided once too often by the number of {}: it is {:g} times too small", over,
                    factor),
        (1 / factor) * right);
  }
  const auto by_rank = [&](int rank, int, double samples) {
    return samples / std::max(terms.total(with_rank(rank, 1, 0)), 1.0);
  };
  const std::string means =
      "a mean of means, in which shares of unequal size count alike. Weight each by its samples, "
      "and divide by the total";
  mistakes.emplace_back(means, terms.mean([](int, int, double) { return 1; }));
  mistakes.emplace_back(means,
                        terms.mean([](int, int, double samples) { return samples > 0 ? 1 : 0; }));
  mistakes.emplace_back(means, terms.mean(by_rank));
  mistakes.emplace_back(means, (1.0 / ranks) * terms.sum(by_rank));
  mistakes.emplace_back(
      means, terms.mean([&](int rank, int, double) { return terms.total(with_rank(rank, 1, 0)); }));
  mistakes.emplace_back(means, terms.mean([&](int, int i, double samples) {
    return samples /
           std::max(terms.total([i](int, int j, double n) { return i == j ? n : 0; }), 1.0);
  }));
}

void add_miscounts(const Terms& terms, Mistakes& mistakes) {
  // The divisor may be the true total, or be miscounted too.
  const auto add = [&](const std::string& reason, const Weighting& weighting) {
    mistakes.emplace_back(reason, (1 / terms.total(by_samples)) * terms.sum(weighting));
    mistakes.emplace_back(reason, terms.mean(weighting));
  };
  for (int rank = 0; rank < terms.ranks(); ++rank) {
    add(fmt::format("rank {} is dropped", rank), with_rank(rank, 0, 1));
    add(fmt::format("rank {} is counted twice", rank), with_rank(rank, 2, 1));
    add(fmt::format("only rank {} counts, as when all gradients land in one buffer", rank),
        with_rank(rank, 1, 0));
  }
  for (int kept = 0; kept < terms.accumulation(); ++kept) {
    add(fmt::format("only micro-batch {} counts: they are not accumulated", kept),
        [=](int, int i, double samples) { return i == kept ? samples : 0; });
  }
}

void add_stale(const Terms& terms, const Terms& before, Mistakes& mistakes) {
  const Values right = terms.mean(by_samples);
  mistakes.emplace_back("a stale gradient: this is the step before's", before.mean(by_samples));
  for (const int copies : {1, terms.ranks()}) {
    const std::string reason =
        "a stale gradient: the step before's is still in it, as when a buffer is not zeroed";
    mistakes.emplace_back(reason, right + (copies * before.mean(by_samples)));
    mistakes.emplace_back(reason,
                          right + ((copies / terms.total(by_samples)) * before.sum(by_samples)));
    mistakes.emplace_back(reason,
                          right + ((copies / terms.total(by_samples)) * before.mean(by_samples)));
  }
  for (int rank = 0; rank < terms.ranks(); ++rank) {
    mistakes.emplace_back(
        fmt::format("a stale gradient: rank {}'s part is the step before's", rank),
        (1 / terms.total(by_samples)) *
            (terms.sum(with_rank(rank, 0, 1)) + before.sum(with_rank(rank, 1, 0))));
  }
}

std::optional<std::string> explain(const std::vector<float>& result, const Terms& terms,
                                   const std::optional<Terms>& before, double tolerance) {
  if (!std::ranges::all_of(result, [](float x) { return std::isfinite(x); }))
    return "it is not finite, as after a division by an empty share's 0 samples";
  Mistakes mistakes;
  add_wrong_divisors(terms, mistakes);
  add_miscounts(terms, mistakes);
  if (before) add_stale(terms, *before, mistakes);
  const bool is_zero = std::ranges::all_of(result, [](float x) { return x == 0; });
  for (const auto& [reason, values] : mistakes) {
    if (!is_zero && !first_gap(result, values, 10 * tolerance)) return reason;
  }
  if (!first_gap(result, terms.mean(by_samples), 0.02))
    return "precision is lost, as in half floats. If that is meant, raise the tolerance";
  return std::nullopt;
}

/// The first rank whose bits are not rank 0's, if any.
std::optional<std::size_t> first_dissenter(const std::vector<Gradient>& results,
                                           std::size_t parameter) {
  const std::vector<float>& first = results[0][parameter];
  for (std::size_t rank = 1; rank < results.size(); ++rank) {
    if (std::memcmp(results[rank][parameter].data(), first.data(), first.size() * sizeof(float)) !=
        0)
      return rank;
  }
  return std::nullopt;
}

}  // namespace

std::optional<Verdict> judge(const SyncCheck& check, const SyncStep& step, const SyncStep* before,
                             const std::vector<Gradient>& results) {
  for (std::size_t parameter = 0; parameter < check.parameters.size(); ++parameter) {
    const Terms terms(step, parameter);
    const Values right = terms.mean(by_samples);
    const std::string where = fmt::format("{}, \"{}\" is the first wrong parameter", step.name,
                                          check.parameters[parameter].name);
    for (int rank = 0; rank < terms.ranks(); ++rank) {
      const std::vector<float>& result = results[rank][parameter];
      const std::optional<std::size_t> gap = first_gap(result, right, check.tolerance);
      if (!gap) continue;
      Verdict verdict{
          fmt::format("{}:\nelement {} is {:.6g} on rank {}, but {:.6g} in one process.", where,
                      *gap, result[*gap], rank, right[*gap]),
          explain(result, terms,
                  before != nullptr ? std::optional(Terms(*before, parameter)) : std::nullopt,
                  check.tolerance)};
      const bool is_own =
          !first_gap(result, terms.mean(with_rank(rank, 1, 0)), check.tolerance) ||
          !first_gap(result, (1 / terms.total(by_samples)) * terms.sum(with_rank(rank, 1, 0)),
                     check.tolerance);
      const auto differs = [&](const Gradient& other) {
        return first_gap(other[parameter], {result.begin(), result.end()}, 2 * check.tolerance)
            .has_value();
      };
      if (first_dissenter(results, parameter) && std::ranges::any_of(results, differs)) {
        verdict.reason = fmt::format(
            "ranks disagree{}", is_own ? fmt::format(": rank {} has only its own gradient, as when "
                                                     "a result is not broadcast or not awaited",
                                                     rank)
                                : verdict.reason
                                    ? fmt::format(", and on rank {}, {}", rank, *verdict.reason)
                                    : "");
      }
      return verdict;
    }
    if (const auto rank = first_dissenter(results, parameter);
        rank && check.same_bits_on_all_ranks) {
      return Verdict{
          fmt::format("{}:\nit is close on all ranks, but rank {} has other bits than rank 0.",
                      where, *rank),
          "ranks disagree, as when each adds in an order of its own; their weights will drift "
          "apart"};
    }
  }
  return std::nullopt;
}

}  // namespace lockstep::testing

#include <algorithm>

#include <fmt/format.h>

#include "testing/sync_step.h"

namespace lockstep::testing {
namespace {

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

}  // namespace

Values right_result(const SyncStep& step, std::size_t parameter) {
  return Terms{step, parameter}.mean();
}

double samples_in(const SyncStep& step) { return Terms{step, 0}.total(); }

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

}  // namespace lockstep::testing

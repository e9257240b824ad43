#include <algorithm>
#include <iostream>

#include <fmt/ranges.h>

#include <lockstep/tensor/random.h>

#include "comm/errors.h"
#include "testing/sync_step.h"

namespace lockstep::testing {
namespace {

constexpr std::string_view step_mark = "check_sync: ";

using Shares = std::function<std::int64_t(int rank, int micro_batch)>;

SyncStep make_step(const SyncCheck& check, int world_size, int accumulation, const Shares& shares,
                   std::size_t number) {
  SyncStep step;
  std::vector<std::string> counts;
  RandomStream random{.step = number};
  for (int rank = 0; rank < world_size; ++rank) {
    std::vector<MicroBatch>& own = step.by_rank.emplace_back(accumulation);
    std::vector<std::int64_t> samples;
    for (int i = 0; i < accumulation; ++i) {
      own[i].samples = samples.emplace_back(shares(rank, i));
      for (const SyncCheck::Parameter& parameter : check.parameters) {
        std::vector<float>& values = own[i].gradient.emplace_back(parameter.elements);
        ++random.index;
        if (own[i].samples > 0) random.normal(View::of(values));
      }
    }
    counts.push_back(fmt::format("{}", fmt::join(samples, "+")));
  }
  step.name = fmt::format("step {}, in which the ranks have {} samples", number + 1,
                          fmt::join(counts, ", "));
  return step;
}

void check_shape(const SyncCheck& check, const Gradient& result) {
  if (result.size() != check.parameters.size())
    detail::bad_argument("the sync returned {} parameters, not {}", result.size(),
                         check.parameters.size());
  for (std::size_t i = 0; i < result.size(); ++i) {
    const auto& [name, elements] = check.parameters[i];
    if (std::ssize(result[i]) != elements)
      detail::bad_argument("the sync returned {} elements of \"{}\", not {}", result[i].size(),
                           name, elements);
  }
}

/// Every rank's, on rank 0.
std::vector<Gradient> gather_results(const Group& world, const Gradient& own) {
  std::vector<Gradient> all(world.size(), own);
  for (std::size_t i = 0; i < own.size(); ++i) {
    std::vector<Buffer> parts;
    parts.reserve(all.size());
    for (Gradient& result : all) parts.emplace_back(result[i]);
    world.gather(own[i], parts, 0);
  }
  return all;
}

void take_steps(Group& world, const SyncFunction& sync, const SyncCheck& check) {
  const std::vector<SyncStep> steps = plan_steps(check, world.size());
  // Nothing of the check's own comes between the steps, where it would hide a missing wait.
  std::vector<Gradient> results;
  for (const SyncStep& step : steps) {
    std::cerr << fmt::format("\n{}{}\n", step_mark, step.name);
    check_shape(check, results.emplace_back(sync(world, step.by_rank[world.rank()])));
  }
  std::optional<Verdict> first;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const std::vector<Gradient> all = gather_results(world, results[i]);
    if (world.rank() != 0 || (first && first->reason)) continue;
    const std::optional<Verdict> verdict =
        judge(check, steps[i], i > 0 ? &steps[i - 1] : nullptr, all);
    if (!first) first = verdict;
    // A stale gradient shows for what it is only in the second step.
    if (verdict) first->reason = verdict->reason;
  }
  if (!first) return;
  throw Error(ErrorKind::mismatch,
              fmt::format("{}{}\nLikely reason: {}.", step_mark, first->finding,
                          first->reason.value_or("none that this check knows")),
              {0});
}

/// The earliest at which a rank's log ends: the others may have gone on.
std::string step_reached(const Outcome& outcome) {
  std::string earliest;
  for (const RankOutcome& rank : outcome.ranks) {
    const std::size_t mark = rank.err.rfind(step_mark);
    if (mark == std::string::npos) continue;
    const std::size_t begin = mark + step_mark.size();
    const std::string name = rank.err.substr(begin, rank.err.find('\n', begin) - begin);
    const auto number = [](const std::string& step) {
      return std::stoi(step.substr(step.find(' ')));
    };
    if (earliest.empty() || number(name) < number(earliest)) earliest = name;
  }
  return earliest.empty() ? "the start" : earliest;
}

}  // namespace

std::vector<SyncStep> plan_steps(const SyncCheck& check, int world_size) {
  const int last = world_size - 1;
  const Shares even = [](int, int) { return 5; };
  const Shares uneven = [](int rank, int i) { return 7 + ((rank * 4) + (i * 9)) % 11; };
  std::vector<SyncStep> steps;
  for (const int accumulation : check.accumulations) {
    std::vector<Shares> kinds{even, even};
    if (check.uneven_shares) kinds.push_back(uneven);
    const Shares& rest = check.uneven_shares ? uneven : even;
    if (check.empty_shares && world_size > 1) {
      kinds.emplace_back([=](int rank, int i) { return rank == last ? 0 : rest(rank, i); });
      kinds.emplace_back([=](int rank, int i) { return rank == 0 ? 0 : rest(rank, i); });
    }
    if (check.empty_shares)
      kinds.emplace_back([=](int rank, int i) { return rank == last && i == 0 ? 1 : 0; });
    for (const Shares& shares : kinds)
      steps.push_back(make_step(check, world_size, accumulation, shares, steps.size()));
  }
  return steps;
}

::testing::AssertionResult check_sync(const SyncFunction& sync, const SyncCheck& check) {
  const auto all_positive = [](const std::vector<int>& counts) {
    return !counts.empty() && std::ranges::min(counts) > 0;
  };
  if (!all_positive(check.world_sizes) || !all_positive(check.accumulations) ||
      check.parameters.empty() || std::ranges::any_of(check.parameters, [](const auto& parameter) {
        return parameter.elements < 1;
      })) {
    detail::bad_argument(
        "check_sync needs parameters, world sizes and accumulations, each of at least 1");
  }
  for (const int world_size : check.world_sizes) {
    const Outcome outcome =
        run_job(world_size, [&](Group& world) { take_steps(world, sync, check); }, check.options);
    if (!outcome.failure) continue;
    const std::string report = outcome.failure->what();
    return ::testing::AssertionFailure()
           << "\nAt world size " << world_size << ", "
           << (report.starts_with(step_mark)
                   ? report.substr(step_mark.size())
                   : step_reached(outcome) + ", the job failed:\n" + report)
           << '\n';
  }
  return ::testing::AssertionSuccess();
}

}  // namespace lockstep::testing

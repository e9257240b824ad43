#include <algorithm>
#include <set>

#include "labs/07_pipeline_schedule/lab.h"
#include "labs/grading/grading.h"

namespace lab::grading::pipelines {

Results run_answer(const Rank& rank, const Case& given) {
  Results results{{"is forward", {}}, {"micro-batch", {}}};
  for (const Pass& pass :
       schedule({given.ranks, given["micro-batches"], given["room"]}, rank.world.rank())) {
    results["is forward"].push_back(pass.direction == Direction::forward ? 1 : 0);
    results["micro-batch"].push_back(static_cast<float>(pass.micro_batch));
  }
  return results;
}

/// Such as "F2" and "B0".
std::string name_pass(bool is_forward, int micro_batch) {
  return fmt::format("{}{}", is_forward ? 'F' : 'B', micro_batch);
}

std::vector<std::string> passes_of(const Outcome& stage) {
  std::vector<std::string> passes;
  for (std::size_t i = 0; i < stage["micro-batch"].size(); ++i)
    passes.push_back(
        name_pass(stage["is forward"][i] != 0, static_cast<int>(stage["micro-batch"][i])));
  return passes;
}

void passes_are_all_there(const Case& given, const Outcomes& stages) {
  for (int stage = 0; stage < given.ranks; ++stage) {
    const std::vector<std::string> passes = passes_of(stages[stage]);
    const std::string list = fmt::format("Its schedule is: {}", fmt::join(passes, " "));
    for (int i = 0; i < given["micro-batches"]; ++i) {
      for (const std::string& pass : {name_pass(true, i), name_pass(false, i)}) {
        const auto count = std::ranges::count(passes, pass);
        if (count == 0) wrong("stage {} never makes the pass {}. {}", stage, pass, list);
        if (count > 1) wrong("stage {} makes the pass {} {} times. {}", stage, pass, count, list);
      }
      if (std::ranges::find(passes, name_pass(false, i)) <
          std::ranges::find(passes, name_pass(true, i)))
        wrong(
            "stage {0} has B{1} before F{1}, but a backward pass needs what the forward pass kept. "
            "{2}",
            stage, i, list);
    }
    if (std::ssize(passes) > std::int64_t{2} * given["micro-batches"])
      wrong("stage {} makes a pass of a micro-batch that does not exist. {}", stage, list);
  }
}

struct Simulation {
  int ticks = 0;
  std::string table;  ///< A row for each stage, and a column for each tick.
};

/// In each tick, a stage makes its next pass if the neighbour that feeds it has made the same one.
Simulation simulate(const Outcomes& stages) {
  const int count = static_cast<int>(stages.size());
  std::vector<std::vector<std::string>> left(count);
  std::vector<std::set<std::string>> done(count);
  std::vector<std::string> rows(count);
  for (int stage = 0; stage < count; ++stage) {
    left[stage] = passes_of(stages[stage]);
    std::ranges::reverse(left[stage]);
    rows[stage] = fmt::format("  stage {} ", stage);
  }
  for (int ticks = 0;; ++ticks) {
    const auto done_before = done;
    std::vector<std::string> waits;
    std::vector<std::string> column(count, ".");
    for (int stage = 0; stage < count; ++stage) {
      if (left[stage].empty()) continue;
      const std::string pass = left[stage].back();
      const int feeder = pass.starts_with('F') ? stage - 1 : stage + 1;
      if (feeder >= 0 && feeder < count && !done_before[feeder].contains(pass)) {
        waits.push_back(fmt::format("stage {} waits for {} from stage {}", stage, pass, feeder));
        continue;
      }
      column[stage] = pass;
      done[stage].insert(pass);
      left[stage].pop_back();
    }
    if (done == done_before) {
      const std::string table = fmt::format("{}", fmt::join(rows, "\n"));
      if (waits.empty()) return {ticks, table};
      wrong("the pipeline is stuck: {}.\n{}", fmt::join(waits, ", "), table);
    }
    for (int stage = 0; stage < count; ++stage) rows[stage] += fmt::format("{:>3}", column[stage]);
  }
}

void never_sticks(const Case& /*given*/, const Outcomes& stages) { simulate(stages); }

void fits_in_memory(const Case& given, const Outcomes& stages) {
  for (int stage = 0; stage < given.ranks; ++stage) {
    int held = 0;
    for (const std::string& pass : passes_of(stages[stage])) {
      held += pass.starts_with('F') ? 1 : -1;
      if (held > given["room"])
        wrong(
            "after {}, stage {} holds {} micro-batches. It must make a backward pass first, to "
            "free one.",
            pass, stage, held);
    }
  }
}

void is_fast(const Case& given, const Outcomes& stages) {
  const int wave = std::min(given["room"], given.ranks);
  const int last = given["micro-batches"] - 1;
  const int enough = (((last / wave) + 1) * 2 * given.ranks) + (last % wave * 2);
  const Simulation step = simulate(stages);
  if (step.ticks > enough)
    wrong("a step takes {} ticks, but {} are enough. A dot is a tick in which a stage waits.\n{}",
          step.ticks, enough, step.table);
}

Case with(int stages, int micro_batches, int room) {
  return {stages, {{"micro-batches", micro_batches}, {"room", room}}};
}

const std::vector roomy{with(1, 2, 1), with(2, 4, 2), with(3, 6, 3), with(4, 2, 4), with(4, 8, 5)};
const std::vector tight{with(3, 3, 1), with(3, 4, 2), with(4, 7, 2), with(5, 8, 3)};
const std::vector all = [] {
  std::vector<Case> cases = roomy;
  cases.insert(cases.end(), tight.begin(), tight.end());
  return cases;
}();

const bool added = add(
    {.name = "07_pipeline_schedule",
     .run_answer = run_answer,
     .checks = {{"each stage makes each pass once", all, passes_are_all_there},
                {"the stages never wait for each other in a circle", all, never_sticks},
                {"no stage holds more than it has room for", all, fits_in_memory},
                {"it is fast if there is room for a micro-batch for each stage", roomy, is_fast},
                {"it is fast with less room too", tight, is_fast}}});

}  // namespace lab::grading::pipelines

#include "trainers/runs/kept_run.h"

#include <algorithm>
#include <utility>

#include <lockstep/comm/job.h>

namespace lockstep::detail {
namespace {

struct FileInMemory {
  explicit FileInMemory(std::string contents)
      : bytes(std::move(contents)), file("the state in memory", bytes) {}

  std::string bytes;
  Safetensors file;
};

struct Kept {
  int number = 0;
  std::int64_t steps_reached = 0;
  std::shared_ptr<const FileInMemory> checkpoint;
};

Kept kept;
int runs_begun = 0;

int next_run_number() {
  static int job = 0;
  static int runs = 0;
  if (std::exchange(job, restarts_so_far()) != restarts_so_far()) runs = 0;
  return ++runs;
}

}  // namespace

KeptRun::KeptRun() : number_(next_run_number()) {}

bool KeptRun::had_begun() const { return runs_begun >= number_; }
void KeptRun::note_beginning() const { runs_begun = std::max(runs_begun, number_); }

std::shared_ptr<const Safetensors> KeptRun::checkpoint() const {
  if (kept.number != number_ || !kept.checkpoint) return nullptr;
  return {kept.checkpoint, &kept.checkpoint->file};
}

std::int64_t KeptRun::steps_reached() const {
  return kept.number == number_ ? kept.steps_reached : 0;
}

bool KeptRun::replace_earlier_run() const {
  if (kept.number < number_) kept = {number_};
  return kept.number == number_;
}

void KeptRun::keep(std::string bytes) const {
  if (!replace_earlier_run()) return;
  kept.checkpoint = bytes.empty() ? nullptr : std::make_shared<FileInMemory>(std::move(bytes));
}

void KeptRun::note_steps(std::int64_t steps) const {
  if (replace_earlier_run()) kept.steps_reached = steps;
}

}  // namespace lockstep::detail

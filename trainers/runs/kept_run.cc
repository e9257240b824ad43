#include "trainers/runs/kept_run.h"

#include <algorithm>

#include <fmt/format.h>

#include <lockstep/comm/job.h>

#include "base/os/output_file.h"
#include "trainers/runs/progress_display.h"
#include "trainers/runs/run_folder.h"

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

// It does not take the folder's lock, which ranks that went on elsewhere may hold. That is safe,
// since they would write the same arrays for this step.
void save_kept(const std::optional<std::filesystem::path>& folder) try {
  if (!folder || !kept.checkpoint) return;
  const std::int64_t steps = steps_in(kept.checkpoint->file.metadata()).value_or(0);
  if (resumable_after(steps, *folder)) return;  // The others have gone further.
  std::error_code ignored;
  std::filesystem::create_directories(*folder, ignored);
  replace_file(checkpoint_path(*folder, steps), kept.checkpoint->bytes);
  show(fmt::format("step {} is saved in {}; add --resume to go on\n", steps, folder->string()));
} catch (const Error& error) {
  print_warning(error.what());
}

}  // namespace

KeptRun::KeptRun(std::optional<std::filesystem::path> folder)
    : number_(next_run_number()), folder_(std::move(folder)) {}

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
  when_giving_up([folder = folder_] { save_kept(folder); });
}

void KeptRun::note_steps(std::int64_t steps) const {
  if (replace_earlier_run()) kept.steps_reached = steps;
}

}  // namespace lockstep::detail

#include "trainers/runs/run_folder.h"

#include <fcntl.h>
#include <sys/file.h>

#include <lockstep/data/detail/safetensors.h>

#include "base/errors.h"
#include "base/text.h"

namespace lockstep::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view prefix = "checkpoint-";
constexpr std::string_view suffix = ".safetensors";

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

using NewestFirst = std::map<std::int64_t, fs::path, std::greater<>>;

NewestFirst checkpoints_in(const fs::path& folder, std::error_code& error) {
  NewestFirst found;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(prefix) || !name.ends_with(suffix)) continue;
    const std::string digits =
        name.substr(prefix.size(), name.size() - prefix.size() - suffix.size());
    if (const auto steps = parse_number<std::int64_t>(digits); steps && digits.size() >= 9)
      found[*steps] = entry;
  }
  return found;
}

NewestFirst checkpoints_in(const fs::path& out) {
  std::error_code error;
  NewestFirst found = checkpoints_in(out, error);
  if (error) bad_input("the run folder {} cannot be read: {}", out.string(), error.message());
  return found;
}

RunFolder::File read_intact(const fs::path& checkpoint) {
  RunFolder::File file{checkpoint, read_safetensors_bytes(checkpoint)};
  check_intact(file.name, file.bytes);
  return file;
}

}  // namespace

RunFolder::RunFolder(fs::path path, bool resumes) : path_(std::move(path)) {
  std::error_code error;
  fs::create_directories(path_, error);
  if (error) bad_input("the run folder {} cannot be made: {}", path_.string(), error.message());
  lock_ = Descriptor(open((path_ / ".lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (!lock_)
    bad_input("the run folder {} cannot be written to: {}", path_.string(), last_system_error());
  if (flock(lock_.get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno == EWOULDBLOCK)
      bad_input("another job is using {}; wait for it, or choose another folder", path_.string());
    print_warning(
        fmt::format("{} cannot be locked, so keep other jobs out of it yourself", path_.string()));
  }

  std::optional<fs::path> found;
  for (const char* name : {"trace.json", "report.html", "metrics.jsonl", "model.safetensors"}) {
    if (is_there(path_ / name)) found = name;
  }
  if (const auto all = checkpoints_in(path_); !all.empty()) found = all.begin()->second.filename();
  if (found && !resumes) {
    bad_input(
        "{} already holds a run, with {}. Pass --resume to go on with it, or choose another folder",
        path_.string(), found->string());
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(path_, error)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(".checkpoint-") && name.ends_with(".partial")) fs::remove(entry, error);
  }
}

std::optional<RunFolder::File> RunFolder::newest_checkpoint() {
  const auto all = checkpoints_in(path_);
  std::vector<std::string> problems;
  for (const auto& [steps, checkpoint] : all) {
    try {
      File file = read_intact(checkpoint);
      for (const std::string& problem : problems)
        print_warning(problem + "; falling back to the checkpoint before");
      last_intact_ = steps;
      return file;
    } catch (const Error& error) {
      problems.emplace_back(error.what());
    }
  }
  if (!problems.empty())
    bad_input("no checkpoint is intact: {}. To start afresh, choose another folder",
              problems.front());
  if (is_there(path_ / "model.safetensors")) {
    bad_input(
        "{} has a model but no checkpoint, and starting afresh would overwrite it. To train it "
        "further, pass it to --init with another folder",
        path_.string());
  }
  if (is_there(path_ / "report.html"))
    bad_input("{} has a report.html but no checkpoint; choose another folder", path_.string());
  return std::nullopt;
}

void RunFolder::add_checkpoint(const TrainerState& state, const Recipe& recipe) {
  if (last_intact_ == state.steps) return;
  save_checkpoint(path_ / fmt::format("{}{:09}{}", prefix, state.steps, suffix), state, recipe);
  for (const auto& [steps, file] : checkpoints_in(path_)) {
    std::error_code ignored;
    if (steps != state.steps && steps != last_intact_) fs::remove(file, ignored);
  }
  last_intact_ = state.steps;
}

bool RunFolder::has_report_of(std::int64_t steps) const try {
  return is_there(path_ / "report.html") && steps_of(read_model(path_)).value_or(steps) >= steps;
} catch (const Error&) {
  return true;  // There is a report, and no model to say that it is stale.
}

std::optional<Checkpoint> share_newest_checkpoint(const Group& world,
                                                  std::optional<RunFolder>& folder) {
  RunFolder::File file =
      (folder ? folder->newest_checkpoint() : std::nullopt).value_or(RunFolder::File{});
  // Rank 0 first, since only it can name the file in a complaint.
  std::optional<Checkpoint> checkpoint;
  if (!file.bytes.empty()) checkpoint = parse_checkpoint(file.name, file.bytes);
  std::int64_t length = std::ssize(file.bytes);
  world.broadcast(length, 0);
  if (length == 0) return std::nullopt;
  file.bytes.resize(length);
  world.broadcast(file.bytes, 0);
  return checkpoint ? std::move(*checkpoint) : parse_checkpoint("the checkpoint", file.bytes);
}

std::optional<std::int64_t> resumable_after(std::int64_t step, const fs::path& folder) {
  std::error_code ignored;
  for (const auto& [steps, checkpoint] : checkpoints_in(folder, ignored)) {
    if (steps <= step) break;
    try {
      read_intact(checkpoint);
      return steps;
    } catch (const Error&) {
      continue;
    }
  }
  return std::nullopt;
}

std::optional<std::int64_t> steps_of(const SavedModel& saved) {
  const auto steps = saved.metadata.find("steps");
  return steps == saved.metadata.end() ? std::nullopt : parse_number<std::int64_t>(steps->second);
}

}  // namespace lockstep::detail

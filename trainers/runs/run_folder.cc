#include "trainers/runs/run_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <fstream>
#include <thread>

#include "base/errors.h"
#include "base/os/console.h"
#include "base/text.h"

namespace lockstep::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view prefix = "checkpoint-";
constexpr std::string_view suffix = ".safetensors";

// The ranks of a broken job take turns to save by locking bytes of this file.
constexpr const char* rescue_lock = ".rescue";

/// What a broken job leaves: a file that a NewFile had begun, as .NAME.0bf3542750cf.partial.
bool is_litter(const fs::path& name) {
  const std::string tag = name.stem().extension();
  return name == rescue_lock ||
         (name.string().starts_with('.') && name.extension() == ".partial" && tag.size() == 13 &&
          tag.find_first_not_of("0123456789abcdef", 1) == std::string::npos);
}

/// By their steps, the newest first.
auto checkpoints_in(const fs::path& folder) {
  std::map<std::int64_t, fs::path, std::greater<>> found;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(prefix) || !name.ends_with(suffix)) continue;
    const std::string digits =
        name.substr(prefix.size(), name.size() - prefix.size() - suffix.size());
    if (const auto steps = parse_number<std::int64_t>(digits); steps && digits.size() >= 9)
      found[*steps] = entry;
  }
  if (error) bad_input("the run folder {} cannot be read: {}", folder.string(), error.message());
  return found;
}

/// Locks that byte of the file. Where locks do not work, everyone gets the turn.
bool take_turn(const Descriptor& turns, off_t turn) {
  struct flock byte{};
  byte.l_type = F_WRLCK;
  byte.l_start = turn;
  byte.l_len = 1;
  return fcntl(turns.get(), F_OFD_SETLK, &byte) == 0 || (errno != EAGAIN && errno != EACCES);
}

}  // namespace

RunFolder::RunFolder(fs::path path, const std::string& job, bool resumes, bool takes_over)
    : path_(std::move(path)) {
  check_is_local(path_);
  std::error_code error;
  fs::create_directories(path_, error);
  if (error) bad_input("the run folder {} cannot be made: {}", path_.string(), error.message());
  if (takes_over) fs::remove(path_ / ".lock", error);
  lock_ = Descriptor(open((path_ / ".lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (!lock_)
    bad_input("the run folder needs {}, which cannot be written to: {}", (path_ / ".lock").string(),
              last_system_error());
  if (flock(lock_.get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno == EWOULDBLOCK)
      bad_input("another job is using {}; wait for it, or choose another folder", path_.string());
    print_warning(
        fmt::format("{} cannot be locked, so keep other jobs out of it yourself", path_.string()));
  }

  std::optional<fs::path> found;
  for (const char* name : {"trace.json", "report.html", "metrics.jsonl", model_name}) {
    if (is_there(path_ / name)) found = name;
  }
  if (const auto all = checkpoints_in(path_); !all.empty()) found = all.begin()->second.filename();
  if (found && !resumes) {
    bad_input(
        "{} already holds a run, with {}. Pass TrainingRunOptions::resume to go on with it, or "
        "choose another folder",
        path_.string(), found->string());
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(path_, error)) {
    if (is_litter(entry.path().filename())) fs::remove(entry, error);
  }
  // If this fails, the other ranks do not recognise the folder, and leave the saving to this one.
  if (write_fully(lock_.get(), job)) fsync(lock_.get());
}

std::string job_in(const fs::path& folder) {
  std::string job;
  std::ifstream(folder / ".lock") >> job;
  return job;
}

void RunFolder::check_can_write(const std::map<std::string, std::string>& files) const {
  for (const auto& [name, bytes] : files) {
    std::string start(bytes.size() + 1, '\0');
    std::ifstream file(path_ / name, std::ios::binary);
    start.resize(file.read(start.data(), std::ssize(start)).gcount());
    if (is_there(path_ / name) && start != bytes) {
      bad_input("{} already holds a {}, which the run would replace; choose another folder",
                path_.string(), name);
    }
  }
}

OpenFile RunFolder::newest_checkpoint() {
  const FoundCheckpoint newest = newest_intact(path_);
  if (newest.obstacle) bad_input("{}", *newest.obstacle);
  if (newest.file) {
    for (const std::string& problem : newest.problems)
      print_warning(problem + "; falling back to the checkpoint before");
    last_intact_ = newest.steps;
    return newest.file;
  }
  if (!newest.problems.empty())
    bad_input("no checkpoint is intact: {}. To start afresh, choose another folder",
              newest.problems.front());
  if (is_there(path_ / model_name)) {
    bad_input(
        "{} has a model but no checkpoint, and starting afresh would overwrite it. To train it "
        "further, load it with lockstep::read_model and choose another folder",
        path_.string());
  }
  if (is_there(path_ / "report.html"))
    bad_input("{} has a report.html but no checkpoint; choose another folder", path_.string());
  return nullptr;
}

fs::path checkpoint_path(const fs::path& folder, std::int64_t steps) {
  return folder / fmt::format("{}{:09}{}", prefix, steps, suffix);
}

bool RunFolder::was_taken_over() const {
  struct stat ours{};
  struct stat present{};
  return fstat(lock_.get(), &ours) != 0 || stat((path_ / ".lock").c_str(), &present) != 0 ||
         ours.st_ino != present.st_ino;
}

void RunFolder::remove_checkpoints_before(std::int64_t steps) {
  for (const auto& [other, file] : checkpoints_in(path_)) {
    std::error_code ignored;
    if (other != steps && other != last_intact_) fs::remove(file, ignored);
  }
  last_intact_ = steps;
}

bool RunFolder::has_report_of(std::int64_t steps) const try {
  return is_there(path_ / "report.html") &&
         steps_in(Safetensors(path_ / model_name).metadata()).value_or(steps) >= steps;
} catch (const Error&) {
  return true;  // There is a report, and no model to say that it is stale.
}

// Taking turns only spares the disk, since several ranks may safely write one checkpoint at once.
// The writer may freeze too, so one more rank gets a turn after 4 seconds, after 8, after 16...
bool save_in_turn(const StateInPlace& state, const Recipe& recipe, const fs::path& folder) {
  const std::int64_t steps = state.position.steps;
  std::error_code ignored;
  fs::create_directories(folder, ignored);
  const Descriptor turns(open((folder / rescue_lock).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  for (const auto start = std::chrono::steady_clock::now();;) {
    const auto waited = (std::chrono::steady_clock::now() - start) / std::chrono::seconds(4);
    const bool has_turn = take_turn(turns, std::bit_width(static_cast<unsigned>(waited)));
    if (newest_intact(folder, steps - 1).file) return false;
    if (has_turn) break;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  save_checkpoint(state, recipe, /*for_everyone=*/true, checkpoint_path(folder, steps));
  return true;
}

FoundCheckpoint newest_intact(const fs::path& folder, std::int64_t after) try {
  std::vector<std::string> problems;
  for (const auto& [steps, path] : checkpoints_in(folder)) {
    if (steps <= after) break;
    if (!Descriptor(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)) && errno != ENOENT)
      bad_input("{} cannot be opened: {}", path.string(), last_system_error());
    try {
      const auto file = std::make_shared<const Safetensors>(path);
      check_intact(*file);
      return {file, steps, problems};
    } catch (const Error& error) {
      problems.emplace_back(error.what());
    }
  }
  return {.problems = problems};
} catch (const Error& error) {
  return {.obstacle = error.what()};
}

std::optional<std::int64_t> steps_in(const Metadata& metadata) {
  const auto steps = metadata.find("steps");
  return steps == metadata.end() ? std::nullopt : parse_number<std::int64_t>(steps->second);
}

}  // namespace lockstep::detail

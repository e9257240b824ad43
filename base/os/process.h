#pragma once

#include <sys/types.h>

#include <cstdlib>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <lockstep/base/seconds.h>

namespace lockstep::detail {

/// Changes to this process's environment. An empty value removes a variable.
using Environment = std::map<std::string, std::string>;

struct Command {
  std::string program;                 ///< Looked up in PATH unless it has a slash.
  std::vector<std::string> arguments;  ///< All of argv, so the first is the program's name.
  Environment environment;
};

/// A child process, started by exec. It cannot outlive this object or the thread that made it.
class Process {
 public:
  /// The descriptors become its standard streams; an `in` of -1 means none. Throws an Error of kind
  /// `input` if the program cannot be run.
  Process(const Command& command, int in, int out, int err);
  ~Process();
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  pid_t pid() const { return pid_; }

  /// Its wait status, if it has ended. Does not block.
  std::optional<int> poll();

  /// Whether a signal such as SIGSTOP has suspended it.
  bool is_suspended() const;

  /// Does nothing once it has ended, when the pid might be another's.
  void signal(int signal);

 private:
  pid_t pid_ = -1;
  std::optional<int> status_;
};

/// While this lives, a process that our children leave behind becomes our own child, and when this
/// ends, so does every such process. Linux gives orphans to the main thread, so on any other thread
/// it does nothing.
class Orphans {
 public:
  /// Children that this process already has may leave orphans too, and those are not ours to end.
  /// If there are any, only orphans with `mark` in their environment count.
  explicit Orphans(std::string mark);
  ~Orphans();
  Orphans(const Orphans&) = delete;
  Orphans& operator=(const Orphans&) = delete;

  /// Names a child that was started on purpose, and that somebody else waits for.
  void leave_alone(pid_t child) { known_.insert(child); }

  /// Collects those that have ended, and returns the others.
  std::set<pid_t> reap() const;

  /// Call it again and again, with the time since the first call, until it returns true. Orphans
  /// get a second to finish, as a filter of a log needs. Then they get SIGTERM, and after another
  /// second SIGKILL.
  bool wind_down(Seconds waited);

  /// The same in one call that blocks, without the first second.
  void end_all();

 private:
  bool is_ours(pid_t orphan) const;

  bool adopts_;
  int adopted_before_ = 0;
  std::set<pid_t> known_;
  std::string mark_;       ///< Empty if every orphan is ours.
  std::set<pid_t> asked_;  ///< Those that have been sent SIGTERM.
};

/// A wait status as a shell reports it: the exit status, or 128+N for signal N.
int shell_status(int wait_status);

std::string host_name();

/// The nearest ancestor of this process that was started without that variable.
pid_t ancestor_without(const std::string& variable);

/// 128 random bits, as text.
std::string random_token();

/// The path of the running program.
std::string own_executable();

/// An environment variable, unless it is unset or empty.
inline std::optional<std::string> variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

}  // namespace lockstep::detail

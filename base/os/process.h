#pragma once

#include <sys/types.h>

#include <cstdlib>
#include <map>
#include <optional>
#include <string>
#include <vector>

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

// For tests that run a whole program, as a user would.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/base/seconds.h>

namespace lockstep::detail {
class Process;
}

namespace lockstep::testing {

/// A new, empty directory that is removed with all that it holds.
class TemporaryDirectory {
 public:
  TemporaryDirectory();
  ~TemporaryDirectory();
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

/// The whole of a file, or "" if it cannot be read.
std::string read_file(const std::filesystem::path& path);

/// How a Program ended, and all that it wrote.
struct ProgramResult {
  int status = 0;  ///< Its exit status, or 128+N if signal N ended it.
  std::string out;
  std::string err;
};

/// A running program whose output is captured. It is killed, if need be, when this is destroyed.
class Program {
 public:
  /// Additions to this process's environment. An empty value removes a variable.
  using Environment = std::map<std::string, std::string>;

  /// Starts it. The first word of `command` is looked for on the PATH.
  explicit Program(const std::vector<std::string>& command, const Environment& environment = {});
  ~Program();

  int pid() const;

  /// Sends it that signal, unless it has ended.
  void signal(int signal);

  /// What it has written so far.
  std::string out() const;
  std::string err() const;

  /// Blocks until it has written `text` to either stream. Throws if it ends first, or at the
  /// deadline.
  void await_output(std::string_view text, Seconds deadline = Seconds(60));

  /// Blocks until it ends. Throws at the deadline, quoting its output.
  ProgramResult wait(Seconds deadline = Seconds(60));

 private:
  [[noreturn]] void give_up(const std::string& problem) const;

  TemporaryDirectory files_;
  std::string name_;
  std::unique_ptr<detail::Process> process_;
};

}  // namespace lockstep::testing

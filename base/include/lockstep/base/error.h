#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

/// What went wrong. Later releases may add kinds.
enum class ErrorKind : std::uint8_t {
  // Thrown where the mistake is made. These end the job only if nobody catches them.
  input,     ///< A bad flag, setting or file. The program exits with status 2.
  argument,  ///< A call that breaks its contract, such as a root that is not a member.
  missing,   ///< A key did not appear in the store in time.
  diverged,  ///< A training run's loss or weights are not finite.
  gpu,       ///< CUDA or cuBLAS failed.
  storage,   ///< A file could not be written.

  // These end the job, and every rank gets the same one.
  startup,       ///< The ranks could not be brought together.
  mismatch,      ///< Members made different calls at the same point.
  deadlock,      ///< Ranks wait for each other in a cycle.
  finished,      ///< A rank finished without making a call that others wait for.
  exception,     ///< An exception left a rank's function.
  exited,        ///< A rank's process exited in mid-job, or with a status other than 0.
  killed,        ///< A signal ended a rank's process.
  vanished,      ///< A rank's process is gone, and nobody could see why.
  unresponsive,  ///< A rank is frozen, or its host is cut off.
  timeout,       ///< A call outlasted the job's timeout.
  transport,     ///< Data could not be moved, although every rank is alive.
  stopped,       ///< The launcher was told to stop, or could not go on.
};

/// The enumerator's name, such as "deadlock".
std::string_view to_string(ErrorKind kind);

/// Every failure in Lockstep. `what()` is a whole report, written for a person.
class Error : public std::runtime_error {
 public:
  /// A program may throw its own. From a rank, one of kind `input` gives exit status 2.
  Error(ErrorKind kind, const std::string& message, std::vector<int> ranks = {}, int signal = 0)
      : std::runtime_error(message), kind_(kind), ranks_(std::move(ranks)), signal_(signal) {}

  ErrorKind kind() const { return kind_; }

  /// The world ranks at fault, in ascending order. Empty if the error has not left its rank, or if
  /// no rank is to blame.
  const std::vector<int>& ranks() const { return ranks_; }

  /// The signal on which a job stopped itself, or 0. See StopSignal.
  int signal() const { return signal_; }

 private:
  ErrorKind kind_;
  std::vector<int> ranks_;
  int signal_;
};

/// Prints "<program>: warning: <message>" on standard error, as one line.
void print_warning(std::string_view message);

/// `text` with nothing in it that a terminal would obey. Control characters other than line feeds
/// and tabs are spelled out, such as "\u001b".
std::string printable(std::string_view text);

}  // namespace lockstep

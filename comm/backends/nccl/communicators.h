#pragma once

#include <functional>
#include <stdexcept>
#include <thread>

#include "base/gpu/memory.h"
#include "comm/backends/nccl/api.h"

namespace lockstep::detail {

class NcclFailure : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Throws NcclFailure unless the call has succeeded or is still in progress.
void check_nccl(ncclResult_t result);

/// A rank's NCCL communicators from birth to death, and the watchdog over their work.
///
/// They are non-blocking, so the submitting thread is never inside NCCL for long, and a lock keeps
/// it and the watchdog apart. Only the watchdog ends communicators.
class Communicators {
 public:
  /// Is told, on the watchdog's thread, of queued work that has failed or outlasted the timeout.
  using Report = std::function<void(ErrorKind kind, const std::string& symptom)>;

  Communicators(Seconds timeout, Report report);

  /// Finalizes and destroys them in the order of their making. That can wait for other ranks, so it
  /// has a deadline. If work is unfinished, or after `abort`, it aborts them instead.
  ~Communicators();

  // For the submitting thread, which may differ from one operation to the next. These throw
  // NcclFailure, also after `abort`.

  ncclUniqueId make_id();

  /// Blocks until all members have called it, but no longer than `patience`.
  ncclComm_t create(const ncclUniqueId& id, int size, int rank, Seconds patience);

  /// Runs `calls`, which use `communicator` and the comm stream, as one NCCL group. Returns when
  /// their work is queued, so that the stream can be used again.
  void submit(ncclComm_t communicator, const std::function<void()>& calls);

  /// Has the watchdog follow what is now on the comm stream, as the work of `operation`.
  void watch(const Operation& operation);

  /// Blocks until all work has ended. Call it before a clean exit: over sockets, a send's kernel
  /// ends before its data has left, and only finalizing sends the rest.
  void finish();

  /// Has the watchdog end all work. Safe from any thread, and does not block.
  void abort(const Error& cause);

 private:
  class State;

  void start_watchdog();

  std::shared_ptr<State> state_;  ///< Shared with the watchdog, which may be stuck when we go.
  std::thread watchdog_;
};

// These are defined in collectives.cc.

/// Turns a collective on GPU buffers into NCCL calls on the comm stream. `communicator` is that of
/// `call.group`, which has at least two members.
void queue_collective(const Operation& call, ncclComm_t communicator, Communicators& communicators,
                      Scratch& scratch);

/// For use inside `Communicators::submit`. With no elements they do nothing.
void queue_send(const ConstBuffer& data, int to, ncclComm_t communicator);
void queue_recv(const Buffer& data, int from, ncclComm_t communicator);

}  // namespace lockstep::detail

#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>

#include "comm/control/messages.h"
#include "comm/net/channel.h"
#include "comm/net/event_loop.h"

namespace lockstep::detail {

/// A connection to the server, which has admitted this rank.
struct Admission {
  Descriptor socket;
  Channel channel;
};

/// A rank's connection to the server. Its own thread sends heartbeats and answers the coordinator,
/// whatever the rank's code is doing. Its functions are safe from any thread.
class Link {
 public:
  struct Settings {
    int rank = 0;
    Seconds heartbeat_limit{};
    Seconds slow_warning{};
    bool supervised = false;      ///< The server is in Lockstep's launcher, not in rank 0.
    int former_rank_of_zero = 0;  ///< What messages call rank 0 until all have joined.
  };

  /// Called on the link's thread, until `close`.
  struct Hooks {
    std::function<Position()> position;
    std::function<bool(Seconds elapsed)> needs_alarm;
    std::function<void(const Error&)> on_failure;
  };

  Link(Admission admission, const Settings& settings, Hooks hooks);
  ~Link() { close(); }

  /// Blocks until every rank has joined. Throws the job's Error if they cannot.
  Started await_start();

  /// Blocks until every rank has called it. Either all return, or all throw the job's Error.
  void await_all_ready();

  /// Blocks for the reply; a `get` is given up after `patience`. Throws the job's Error.
  Reply request(Request request, std::optional<Seconds> patience = {});

  const Settings& settings() const { return settings_; }

  /// Whether this process is a fork of the rank. It then has a copy of the link, but not its
  /// thread, and must leave the rank's sockets and shared memory alone.
  bool is_inherited() const { return forks_before_ != forks.load(std::memory_order_relaxed); }
  void check_not_inherited() const;

  /// Sends it, and waits for nothing.
  void post(Message message);

  /// Offers this rank's failure, and returns the one that the coordinator chose.
  Error fail(const Failure& failure);

  /// The job's failure, waiting up to `patience` for there to be one.
  std::optional<Error> failure(Seconds patience = {});

  /// Costs one atomic load while the job is healthy.
  void throw_if_failed();

  /// Tells the coordinator that this rank has finished, and waits until it knows.
  void leave(Position position);

  /// Later requests throw.
  void close();

 private:
  void send(const Message& message);
  void receive(std::string_view frame);
  void tick(Seconds elapsed);
  void close_once_sent(std::chrono::steady_clock::time_point deadline);
  void lose_server();
  std::string name_store_holder();
  void accept_failure(const Failure& failure);
  Error deliver(const Failure& failure);

  static inline std::atomic<int> forks = 0;  ///< Behind this process. Cheaper to read than its pid.

  int forks_before_ = forks;
  Settings settings_;
  Hooks hooks_;
  EventLoop loop_;
  // Only the loop's thread uses these four.
  Channel channel_;
  std::shared_ptr<Connection> connection_;
  Seconds since_sent_{};
  Seconds since_heard_{};

  std::mutex mutex_;  ///< Guards all members below.
  std::condition_variable changed_;
  std::optional<Started> started_;
  std::optional<Failure> failure_;
  std::atomic<bool> failed_ = false;  ///< May also be read without the lock.
  std::map<std::uint64_t, Reply> replies_;
  std::uint64_t requests_ = 0;
  bool all_ready_ = false;
  bool noticed_ = false;
  bool dismissed_ = false;
  bool closed_ = false;
};

}  // namespace lockstep::detail

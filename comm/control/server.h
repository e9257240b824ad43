#pragma once

#include <condition_variable>
#include <mutex>

#include "comm/control/coordinator.h"
#include "comm/control/key_values.h"
#include "comm/net/channel.h"
#include "comm/net/event_loop.h"

namespace lockstep::detail {

/// The store and the coordinator on a listening socket, with a thread of their own. It admits the
/// ranks of one job and drops everyone else. Its functions are safe from any thread.
class Server {
 public:
  struct Settings {
    int world_size = 0;
    std::string secret;
    std::string job;
    bool supervised = false;        ///< It runs in the launcher, not in rank 0.
    std::string advice;             ///< To give if ranks do not arrive.
    std::vector<int> former_ranks;  ///< See Coordinator.
  };

  /// Called on the server's thread.
  struct Events {
    std::function<void(const Failure&)> failed;
    std::function<void(const std::string&)> warn;
    std::function<void(int rank)> noticed;
    std::function<void(int rank, bool holds)> promised_to_stop;
    std::function<void(const Hello& of_rank_zero)> started;
    std::function<void()> all_done;
  };

  Server(Descriptor listener, const Settings& settings, Events events);
  ~Server();

  /// What only the launcher can know.
  void report_exit(int rank, int wait_status);
  void report_suspension(int rank, Seconds length);
  void fail(const Failure& failure);

  /// The job's failure, once everything reported so far has been taken into account.
  std::optional<Failure> failure();

  /// Blocks until every rank has gone or, after a failure, has had time to hear of it.
  void wait_until_unneeded();

  /// Writes what the ranks have recorded, if they asked for that. A failure is only a warning.
  void write_trace();

 private:
  struct Peer {
    std::shared_ptr<Connection> connection;
    std::string server_address;  ///< The address at which it reached us.
    Seconds age{};
    std::optional<Channel> channel;  ///< Set once it has been challenged.
    std::optional<int> rank;         ///< Set once admitted.
    bool refused = false;

    void send(const Message& message);
  };

  void accept();
  void receive(std::uint64_t id, std::string_view frame);
  void serve(int rank, const Message& message);
  void greet(Peer& peer, const Greeting& greeting);
  void admit(std::uint64_t id, const Hello& hello);
  void warn_of_stranger(std::string_view reason);
  void drop(std::uint64_t id);
  void tick(Seconds elapsed);
  void send(int rank, const Message& message);
  void announce_start();
  void check_if_needed();

  Settings settings_;
  Events events_;
  Descriptor listener_;
  EventLoop loop_;

  // Only the loop's thread uses these.
  std::map<std::uint64_t, Peer> peers_;  ///< Oldest first.
  std::map<int, std::uint64_t> peer_of_rank_;
  std::uint64_t next_id_ = 0;
  Coordinator coordinator_;
  KeyValues values_;
  Seconds since_failure_{};
  bool warned_of_stranger_ = false;

  std::mutex mutex_;  ///< Guards all members below.
  std::condition_variable changed_;
  bool needed_ = true;
  std::map<int, trace::Recording> recordings_;
};

}  // namespace lockstep::detail

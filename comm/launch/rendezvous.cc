#include <sstream>
#include <system_error>
#include <thread>

#include <xxhash.h>

#include "base/errors.h"
#include "base/os/console.h"
#include "base/os/process.h"
#include "base/text.h"
#include "base/wire.h"
#include "comm/launch/agent_store.h"
#include "comm/launch/join.h"

namespace lockstep::detail {
namespace {

using Clock = std::chrono::steady_clock;

/// With no token and no launcher to name the job, the program is all that tells two jobs apart.
std::string job_name(const Placement& placement) {
  return placement.job.empty() && placement.token.empty() ? program_invocation_short_name
                                                          : placement.job;
}

/// One rank's search for the server.
class Search {
 public:
  Search(const Placement& placement, const JobOptions& options)
      : placement_(placement),
        host_(placement.one_host && !is_loopback(placement.host) ? "127.0.0.1" : placement.host),
        patience_(options.start_timeout),
        deadline_(deadline_after(patience_)),
        hello_{.token = placement.token,
               .job = job_name(placement),
               .rank = placement.rank,
               .world_size = placement.world_size,
               .backend = options.backend,
               .check_signatures = options.check_signatures,
               .host = host_name(),
               .pid = getpid(),
               .heartbeat_limit = options.heartbeat_limit.count(),
               .start_timeout = patience_.count(),
               .min_world_size = options.min_world_size} {}

  Rendezvous as_server() {
    if (hello_.token.empty() && publishes_location()) hello_.token = random_token();
    Descriptor listener = listen();
    const int port = uses_local_socket() ? 0 : local_port(listener);
    Descriptor socket = uses_local_socket() ? connect_local(local_name())
                                            : connect_tcp(is_loopback(host_) ? host_ : "127.0.0.1",
                                                          port, deadline_);
    send_hello(socket);
    auto server = std::make_unique<Server>(
        std::move(listener),
        Server::Settings{placement_.world_size, hello_.token, hello_.job, false, why_unreachable()},
        Server::Events{
            .failed = [](const Failure& failure) { print_failure_once(failure.error()); },
            .warn = lockstep::print_warning});
    await_admission(socket);
    if (publishes_location()) retry([&] { publish(port); });
    return {std::move(server), std::move(socket)};
  }

  Rendezvous as_client() {
    Descriptor socket;
    retry([&] {
      socket = connect();
      send_hello(socket);
      await_admission(socket);
    });
    return {nullptr, std::move(socket)};
  }

 private:
  bool uses_local_socket() const { return placement_.place == MeetingPlace::local_socket; }
  bool uses_other_store() const { return placement_.place == MeetingPlace::other_store; }

  /// Whether rank 0 takes any free port, and publishes its location in another store.
  bool publishes_location() const {
    return uses_other_store() || placement_.place == MeetingPlace::torch_agent;
  }

  std::string local_name() const {
    const std::string& job = placement_.job;
    return fmt::format("lockstep-{}-{:016x}", geteuid(), XXH3_64bits(job.data(), job.size()));
  }

  std::string name_place() const {
    if (uses_local_socket()) return "the local socket " + local_name();
    if (uses_other_store()) return placement_.host;
    return fmt::format("{} port {}", placement_.host, placement_.port);
  }

  /// Some Kubernetes operators tell rank 0 "localhost", and the others its real name. So a loopback
  /// address alone does not show that all ranks are here. But without a token, it is safer to act
  /// so. With a published location there is always a token, and the launcher says whether there are
  /// other hosts.
  bool listens_on_loopback() const {
    if (!is_loopback(host_) || (publishes_location() && placement_.many_hosts)) return false;
    return placement_.one_host || placement_.token.empty();
  }

  std::string why_unreachable() const {
    if (!uses_local_socket() && !listens_on_loopback()) return "";
    if (placement_.one_host)
      return " No other host can reach rank 0, because its launcher says that all ranks are local.";
    return fmt::format(
        " No other host can reach rank 0, because its MASTER_ADDR is {}. If ranks are on other "
        "hosts, give rank 0 its real address, or give all ranks a LOCKSTEP_TOKEN.",
        host_);
  }

  Descriptor listen() const {
    try {
      if (uses_local_socket()) return listen_local(local_name());
      // A name may mean 127.0.1.1 here and a real interface elsewhere, so it cannot be bound.
      return listen_tcp(listens_on_loopback() ? host_ : "",
                        publishes_location() ? 0 : placement_.port);
    } catch (const std::system_error& error) {
      throw Error(ErrorKind::startup,
                  fmt::format("rank 0 (pid {} on {}) cannot open the store at {}: {}. If another "
                              "job or another rank 0 is there, give this job another MASTER_PORT.",
                              hello_.pid, hello_.host, name_place(), error.what()),
                  {0});
    }
  }

  // The agent's keys outlive a restart of its workers, and agents count restarts apart. So there
  // is one key, which a new rank 0 overwrites and the others read again until they get through.
  std::string agent_key() const { return "/lockstep/" + placement_.job + "/store"; }

  void publish(int port) const {
    const auto location = [&](const std::string& address) {
      return fmt::format("{} {} {}", address, port, placement_.token.empty() ? hello_.token : "");
    };
    if (uses_other_store()) return placement_.meeting.publish(location(host_));
    AgentStore agent(host_, placement_.port, deadline_);
    agent.set(agent_key(), location(agent.own_address()));
  }

  Descriptor connect() {
    if (uses_local_socket()) return connect_local(local_name());
    if (!publishes_location()) return connect_tcp(host_, placement_.port, deadline_);
    std::istringstream published(
        uses_other_store() ? placement_.meeting.look_up()
                           : AgentStore(host_, placement_.port, deadline_).get(agent_key()));
    std::string address;
    int port = 0;
    if (!(published >> address >> port)) throw std::runtime_error("rank 0 has not been there");
    if (placement_.token.empty()) published >> hello_.token;
    return connect_tcp(is_loopback(address) ? host_ : address, port, deadline_);
  }

  void send_hello(const Descriptor& socket) const {
    send_all(socket, wire::encode(encode_message(hello_)), deadline_);
  }

  void await_admission(const Descriptor& socket) const {
    Message answer;
    try {
      answer = decode_message(receive_frame(socket, member_frame_limit, deadline_));
    } catch (const wire::Malformed&) {
      throw_error(ErrorKind::startup,
                  "what listens at {} is not a Lockstep store; choose another MASTER_PORT",
                  name_place());
    }
    if (const auto* refusal = std::get_if<Failure>(&answer)) {
      if (refusal->printed) set_failure_printed(true);
      throw refusal->error();
    }
    if (!std::holds_alternative<Admitted>(answer)) {
      throw std::runtime_error("an earlier job is still there");
    }
  }

  /// Ranks start in any order, so nothing but a refusal is final before the deadline.
  template <class Attempt>
  void retry(Attempt attempt) const {
    const auto start = Clock::now();
    bool warned = false;
    for (std::chrono::milliseconds pause(2);;
         pause = std::min(2 * pause, std::chrono::milliseconds(200))) {
      try {
        attempt();
        return;
      } catch (const Error&) {
        throw;
      } catch (const std::runtime_error& error) {
        const std::string problem =
            fmt::format("rank {} (pid {} on {}) cannot reach the store at {}: {}", hello_.rank,
                        hello_.pid, hello_.host, name_place(), error.what());
        const auto* cause = dynamic_cast<const std::system_error*>(&error);
        if (placement_.supervised() && cause != nullptr &&
            cause->code() == std::errc::connection_refused) {
          throw Error(ErrorKind::startup, problem + ". Its launcher is gone.");
        }
        if (Clock::now() >= deadline_) {
          throw Error(ErrorKind::startup,
                      fmt::format("{}. It tried for {}. Check that rank 0 was started, and that "
                                  "MASTER_ADDR is its host.",
                                  problem, name_duration(patience_)),
                      {0});
        }
        if (Clock::now() - start >= absence_warning && !std::exchange(warned, true)) {
          print_warning(problem + "; still trying");
        }
      }
      std::this_thread::sleep_for(pause);
    }
  }

  const Placement& placement_;
  std::string host_;  ///< A job on one host looks up no name.
  Seconds patience_;
  Deadline deadline_;
  Hello hello_;
};

}  // namespace

Rendezvous rendezvous(const Placement& placement, const JobOptions& options) {
  Search search(placement, options);
  return placement.rank == 0 && !placement.supervised() ? search.as_server() : search.as_client();
}

}  // namespace lockstep::detail

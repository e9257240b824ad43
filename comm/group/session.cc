#include "comm/group/session.h"

#include <cxxabi.h>

#include <cstdlib>
#include <typeinfo>

#include <fmt/format.h>

#include "comm/group/reduction.h"
#include "comm/launch/rendezvous.h"
#include "comm/net/sockets.h"

namespace lockstep::detail {
namespace {

// A broken connection is nearly always the symptom of something that the coordinator is about to
// learn of. This is how long it gets before the symptom itself is reported.
constexpr Seconds explanation_patience{4};

constexpr std::size_t longest_message = std::size_t{64} << 10;

thread_local bool in_call = false;

std::string type_of_current_exception() {
  const char* mangled = abi::__cxa_current_exception_type()->name();
  const std::unique_ptr<char, void (*)(void*)> name(
      abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr), std::free);
  return name ? name.get() : mangled;
}

Failure failure_from(const std::exception_ptr& cause, int rank) {
  Failure failure{.ranks = {rank}};
  try {
    if (cause) std::rethrow_exception(cause);
    failure.message = fmt::format("rank {} left the job because of an exception", rank);
  } catch (const Error& error) {
    failure.kind = error.kind();
    // Bad input and divergence are every rank's, and an error with ranks has said who is at fault.
    const bool speaks_for_itself = error.kind() == ErrorKind::input ||
                                   error.kind() == ErrorKind::diverged || !error.ranks().empty();
    if (!error.ranks().empty()) failure.ranks = error.ranks();
    failure.message =
        speaks_for_itself ? error.what() : fmt::format("rank {}: {}", rank, error.what());
  } catch (const std::exception& error) {
    failure.message =
        fmt::format("rank {} threw {}: {}", rank, type_of_current_exception(), error.what());
  } catch (...) {
    failure.message =
        fmt::format("rank {} threw a value of type {}", rank, type_of_current_exception());
  }
  if (failure.message.size() > longest_message)
    failure.message.replace(longest_message, std::string::npos, "...");
  return failure;
}

Failure abandonment(int rank) {
  return {ErrorKind::exception,
          fmt::format(
              "rank {} abandoned an operation in flight, because an exception dropped its handle. "
              "To recover from an exception, catch it while the handle is still in scope.",
              rank),
          {rank}};
}

}  // namespace

Session::Session(const Placement& placement, const JobOptions& options)
    : rank_(placement.rank),
      options_(options),
      world_(std::make_shared<Membership>(Membership::everyone(placement.world_size, rank_))),
      groups_{{world_->world_ranks, world_}},
      ledger_(placement.world_size, options),
      executor_([this](const Operation& operation) { execute(operation); }) {
  Rendezvous met = rendezvous(placement, options);
  server_ = std::move(met.server);
  address_ = local_address(met.socket);
  link_ = std::make_shared<Link>(
      std::move(met.socket),
      Link::Settings{rank_, options.heartbeat_limit, options.slow_warning, placement.supervised()},
      Link::Hooks{.position = [this] { return ledger_.position(); },
                  .needs_alarm = [this](Seconds elapsed) { return ledger_.watch(elapsed); },
                  .on_failure = [this] { abort_backend(); }});
  try {
    const Started started = link_->await_start();
    if (is_loopback(address_) && !started.public_address.empty()) address_ = started.public_address;
  } catch (const Error&) {
    close();
    throw;
  }
}

Session::~Session() { leave(); }

void Session::connect() {
  try {
    const Store backend_store = store().prefix("lockstep").prefix(options_.backend);
    auto backend = make_backend(options_.backend, {rank_, world_->size(), address_, backend_store});
    {
      const std::scoped_lock lock(backend_mutex_);
      backend_ = std::move(backend);
    }
    link_->throw_if_failed();
    backend_->connect();
    // A rank that finished at once would break a connection that its peer is still confirming.
    link_->await_all_ready();
  } catch (const std::exception& error) {
    throw await_explanation(
        fmt::format("cannot connect to the other ranks from {}: {}", address_, error.what()));
  }
}

void Session::run(const Operation& operation) {
  fail_if_abandoned();
  in_call = true;
  try {
    executor_.run(operation);
  } catch (...) {
    in_call = false;
    note_failure_seen();
    throw;
  }
  in_call = false;
}

std::shared_future<void> Session::start(const Operation& operation) {
  fail_if_abandoned();
  return executor_.start(operation);
}

bool Session::thread_is_in_call() { return in_call; }

void Session::abandon() {
  abandoned_ = true;
  abort_backend();
}

void Session::fail_if_abandoned() {
  if (abandoned_) link_->fail(abandonment(rank_));
}

void Session::execute(const Operation& operation) {
  link_->throw_if_failed();
  if (abandoned_) throw abandonment(rank_).error();
  if (operation.sends() && operation.to == operation.group->rank) {
    copy_bytes(operation.in, operation.out);
    return;
  }
  const Signature signature = ledger_.begin(operation);
  try {
    if (!operation.is_collective()) {
      backend_->point_to_point(operation);
    } else if (options_.check_signatures) {
      backend_->collective(operation, signature);
    } else {
      backend_->collective(operation, std::nullopt);
    }
  } catch (const std::exception& error) {
    if (abandoned_) throw abandonment(rank_).error();
    ledger_.mark_stalled();
    link_->raise_alarm();
    const Error cause =
        await_explanation(fmt::format("failed in {}: {}", describe(operation), error.what()));
    drop_backend();  // Its threads may be spinning on the transfer that was cut off.
    throw Error(cause);
  }
  ledger_.end();
}

Error Session::await_explanation(const std::string& symptom) {
  if (const std::optional<Error> cause = link_->failure(explanation_patience)) return *cause;
  return link_->fail({ErrorKind::transport, fmt::format("rank {} {}", rank_, symptom), {rank_}});
}

std::shared_ptr<const Membership> Session::group_of(std::vector<int> world_ranks,
                                                    std::source_location where) {
  const std::scoped_lock lock(groups_mutex_);
  if (const auto known = groups_.find(world_ranks); known != groups_.end()) return known->second;
  auto group = std::make_shared<const Membership>(world_ranks, rank_);
  if (group->rank < 0) return group;
  groups_.emplace(std::move(world_ranks), group);
  run({.verb = Verb::subgroup, .where = where, .group = group.get()});
  return group;
}

Error Session::fail(const std::exception_ptr& cause) {
  note_failure_seen();
  Failure failure = failure_from(cause, rank_);
  // A backend that is sent more than it expects may throw on a thread of its own.
  if (const Position position = ledger_.position();
      position.in_call() && !options_.check_signatures) {
    failure.message += fmt::format(
        "\nIt was in {} at {}, unchecked. LOCKSTEP_CHECK=1 will show whether the ranks' calls "
        "differ.",
        position.call.full, position.call.place);
  }
  return link_->fail(failure);
}

std::optional<Error> Session::leave() {
  if (std::exchange(left_, true)) return outcome_;
  fail_if_abandoned();
  executor_.stop();
  Position position = ledger_.position();
  position.condition = Condition::finished;
  position.meetings.clear();
  link_->leave(std::move(position));
  outcome_ = link_->failure();
  close();
  return outcome_;
}

void Session::abort_backend() {
  const std::scoped_lock lock(backend_mutex_);
  if (backend_) backend_->abort();
}

void Session::drop_backend() {
  const std::scoped_lock lock(backend_mutex_);
  backend_.reset();
}

void Session::close() {
  link_->close();
  drop_backend();
  if (!server_) return;
  server_->wait_until_unneeded();
  if (const std::optional<Failure> failure = server_->failure()) outcome_ = failure->error();
  server_.reset();
}

}  // namespace lockstep::detail

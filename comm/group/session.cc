#include "comm/group/session.h"

#include <cxxabi.h>

#include <cstdlib>
#include <typeinfo>

#include <fmt/format.h>

#include "comm/environment.h"
#include "comm/launch/rendezvous.h"
#include "comm/net/sockets.h"
#include "comm/phase.h"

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
    failure.signal = error.signal();
    // These are the whole job's, and an error with ranks has said who is at fault.
    const bool speaks_for_itself =
        error.kind() == ErrorKind::input || error.kind() == ErrorKind::diverged ||
        error.kind() == ErrorKind::storage || error.signal() != 0 || !error.ranks().empty();
    if (!error.ranks().empty()) failure.ranks = error.ranks();
    failure.message =
        speaks_for_itself ? error.what() : fmt::format("rank {}: {}", rank, error.what());
  } catch (const std::exception& error) {
    failure.message =
        fmt::format("rank {} threw {}: {}", rank, type_of_current_exception(), error.what());
  } catch (const char* text) {
    failure.message = fmt::format("rank {} threw: {}", rank, text != nullptr ? text : "null");
  } catch (const std::string& text) {
    failure.message = fmt::format("rank {} threw: {}", rank, text);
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

/// The job's failure: the cause that the coordinator finds for `symptom`, or else that itself.
Error await_explanation(Link& link, ErrorKind kind, const std::string& symptom) {
  const Seconds patience = kind == ErrorKind::transport ? explanation_patience : Seconds::zero();
  if (const std::optional<Error> cause = link.failure(patience)) return *cause;
  const int rank = link.settings().rank;
  return link.fail({kind, fmt::format("rank {} {}", rank, symptom), {rank}});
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
                  .on_failure = [this](const Error& cause) { abort_backend(cause); }});
  try {
    started_ = link_->await_start();
    if (is_loopback(address_) && !started_.public_address.empty())
      address_ = started_.public_address;
  } catch (const Error&) {
    close();
    throw;
  }
}

Session::~Session() { leave(); }

void Session::connect() {
  try {
    gpu::set_local_rank(started_.local_rank);
    const BackendSetup setup{.rank = rank_,
                             .world_size = world_->size(),
                             .local_size = started_.local_size,
                             .address = address_,
                             .store = store().prefix("lockstep"),
                             .timeout = options_.timeout,
                             .start_timeout = options_.start_timeout,
                             .check_signatures = options_.check_signatures,
                             .may_pin = options_.pin_to_cores && options_.device != Device::cuda,
                             .report = [link = link_](ErrorKind kind, const std::string& symptom) {
                               await_explanation(*link, kind, symptom);
                             }};
    auto backend = make_backend(options_, setup);
    options_.backend = backend->name();
    backend_device_ = backend->device();
    {
      const std::scoped_lock lock(backend_mutex_);
      backend_ = std::move(backend);
    }
    link_->throw_if_failed();
    backend_->connect();
    // A rank that finished at once would break a connection that its peer is still confirming.
    link_->await_all_ready();
    if (const auto file = variable("LOCKSTEP_TRACE")) trace::start(world_->size(), *file);
  } catch (const std::exception& error) {
    throw explain(error, "cannot connect to the other ranks from " + address_);
  }
}

void Session::begin_call() {
  ++calls_;
  if (before_call_) before_call_();
  fail_if_abandoned();
}

void Session::run(const Operation& operation) {
  begin_call();
  in_call = true;
  try {
    backend_device_ == Device::cuda ? wait(executor_.start(operation)) : executor_.run(operation);
  } catch (...) {
    in_call = false;
    note_failure_seen();
    throw;
  }
  in_call = false;
}

Executor::Ticket Session::start(const Operation& operation) {
  begin_call();
  return executor_.start(operation);
}

void Session::wait(Executor::Ticket ticket) {
  const trace::Span span("await", trace::Lane::compute);
  if (const std::exception_ptr failure = executor_.wait(ticket)) {
    note_failure_seen();
    std::rethrow_exception(failure);
  }
}

bool Session::thread_is_in_call() { return in_call; }

void Session::abandon() {
  abandoned_ = true;
  abort_backend(abandonment(rank_).error());
}

void Session::fail_if_abandoned() {
  if (abandoned_) link_->fail(abandonment(rank_));
}

void Session::execute(const Operation& operation) {
  link_->throw_if_failed();
  if (abandoned_) throw abandonment(rank_).error();
  Phase phase(operation.name(), trace::Lane::collectives);
  if (phase.is_recorded()) phase.set_traffic(traffic_of(operation));
  if (operation.handover) operation.handover->hold_up(gpu::Stream::comm);
  if (operation.sends() && operation.to == operation.group->rank) {
    transfer(operation.in, operation.out, gpu::Stream::comm);
  } else {
    const Signature signature = ledger_.begin(operation);
    try {
      hand_to_backend(operation, signature);
    } catch (const std::exception& error) {
      if (abandoned_) throw abandonment(rank_).error();
      ledger_.mark_stalled();
      link_->post(Alarm{});
      const Error cause = explain(error, "failed in " + describe(operation));
      drop_backend();  // Its threads may be spinning on the transfer that was cut off.
      throw Error(cause);
    }
    ledger_.end();
  }
  if (operation.handover) operation.handover->record(gpu::Stream::comm);
}

void Session::hand_to_backend(const Operation& operation, const Signature& signature) {
  const bool has_buffers = operation.verb != Verb::barrier && operation.verb != Verb::subgroup;
  const bool staged =
      has_buffers && (operation.handover ? Device::cuda : Device::cpu) != backend_device_;
  const Operation& local = staged ? staging_.bring_to(backend_device_, operation) : operation;
  local.is_collective() ? backend_->collective(local, signature) : backend_->point_to_point(local);
  if (staged) staging_.bring_back(operation);
}

Error Session::explain(const std::exception& error, const std::string& activity) {
  // An Error of this rank's own, such as CUDA's, is no symptom of another's fault.
  const auto* own = dynamic_cast<const Error*>(&error);
  Error cause = own != nullptr && own->kind() == ErrorKind::input
                    ? link_->fail({own->kind(), own->what(), {rank_}})
                    : await_explanation(*link_, own != nullptr ? own->kind() : ErrorKind::transport,
                                        fmt::format("{}: {}", activity, error.what()));
  abort_backend(cause);
  return cause;
}

std::shared_ptr<const Membership> Session::group_of(std::vector<int> world_ranks,
                                                    std::source_location where) {
  const std::scoped_lock lock(groups_mutex_);
  if (const auto known = groups_.find(world_ranks); known != groups_.end()) return known->second;
  auto group = std::make_shared<const Membership>(world_ranks, rank_);
  if (group->rank < 0) return group;
  groups_.emplace(std::move(world_ranks), group);
  Operation forming(Verb::subgroup, where);
  forming.group = group.get();
  run(forming);
  return group;
}

Error Session::fail(const std::exception_ptr& cause) {
  note_failure_seen();
  Failure failure = failure_from(cause, rank_);
  // A backend that is sent more than it expects may throw on a thread of its own.
  if (const Position position = ledger_.position();
      position.in_call() && !options_.check_signatures) {
    failure.message += fmt::format(
        "\nIt was in {} at {}, unchecked. LOCKSTEP_CHECK_SIGNATURES=1 will show whether the ranks' "
        "calls "
        "differ.",
        position.call.full, position.call.place);
  }
  return link_->fail(failure);
}

std::optional<Error> Session::leave() {
  if (std::exchange(left_, true)) return outcome_;
  fail_if_abandoned();
  executor_.stop();
  finish_backend();
  send_trace();
  Position position = ledger_.position();
  position.condition = Condition::finished;
  position.meetings.clear();
  link_->leave(std::move(position));
  outcome_ = link_->failure();
  close();
  return outcome_;
}

// The holder of the store writes it, since that outlives every rank.
void Session::send_trace() {
  std::optional<trace::Recording> recording = trace::snapshot();
  if (recording && !recording->file.empty()) link_->post(std::move(*recording));
}

// Nobody is told that this rank has finished while its GPU still owes them data.
void Session::finish_backend() {
  if (!backend_) return;
  try {
    link_->throw_if_failed();
    backend_->finish();
  } catch (const std::exception& error) {
    explain(error, "failed in its last operations");
  }
}

void Session::abort_backend(const Error& cause) {
  const std::scoped_lock lock(backend_mutex_);
  if (backend_) backend_->abort(cause);
}

void Session::drop_backend() {
  std::unique_lock lock(backend_mutex_);
  const std::unique_ptr<Backend> dropped = std::move(backend_);
  lock.unlock();  // The link's thread must not wait for a teardown.
}

void Session::close() {
  link_->close();
  drop_backend();
  if (!server_) return;
  server_->wait_until_unneeded();
  server_->write_trace();
  if (const std::optional<Failure> failure = server_->failure()) outcome_ = failure->error();
  server_.reset();
}

}  // namespace lockstep::detail

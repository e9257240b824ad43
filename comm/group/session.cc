#include "comm/group/session.h"

#include <fmt/format.h>

#include "base/os/process.h"
#include "base/trace/recorder.h"

namespace lockstep::detail {
namespace {

thread_local bool in_call = false;

/// Marks the thread while the executor may be running an operation on it.
struct InCall {
  InCall() { in_call = true; }
  ~InCall() { in_call = false; }
  InCall(const InCall&) = delete;
  InCall& operator=(const InCall&) = delete;
};

}  // namespace

Session::Session(Admission admission, const Link::Settings& settings, int world_size,
                 const JobOptions& options)
    : options_(options),
      world_(std::make_shared<Membership>(Membership::everyone(world_size, settings.rank))),
      groups_{{world_->world_ranks, world_}},
      ledger_(world_size, options),
      link_(std::make_shared<Link>(
          std::move(admission), settings,
          Link::Hooks{.position = [this] { return ledger_.position(); },
                      .needs_alarm = [this](Seconds elapsed) { return ledger_.watch(elapsed); },
                      .on_failure = [this](const Error& cause) { abort_backend(cause); }})),
      executor_([this](const Operation& operation) { execute(operation); }) {}

void Session::connect(
    const std::function<std::unique_ptr<Backend>(const JobOptions&, BackendSetup)>& make) try {
  gpu::set_local_rank(link().started().local_rank, link().started().local_size);
  const auto report = [link = link_](ErrorKind kind, const std::string& symptom) {
    link->explain(kind, symptom);
  };
  auto backend = make(options_, {.rank = world_->rank,
                                 .world_size = world_->size(),
                                 .local_size = link().started().local_size,
                                 .address = link().address(),
                                 .store = store().prefix("lockstep"),
                                 .options = options_,
                                 .report = report});
  {
    const std::scoped_lock lock(backend_mutex_);
    backend_ = std::move(backend);
  }
  backend_device_ = backend_->device();
  options_.backend = backend_->name();
  options_.follow_buffers = backend_->follows_buffers();
  for (const int rank : world_->world_ranks) hosts_.push_back(backend_->host_of(rank));
  link().throw_if_failed();
  backend_->connect();
  // A rank that finished at once would break a connection that its peer is still confirming.
  link().await_all_ready();
  if (const auto file = variable("LOCKSTEP_TRACE")) trace::start(world_->size(), *file);
} catch (const std::exception& error) {
  throw explain(error, "cannot connect to the other ranks from " + link().address());
}

void Session::begin_call(const Operation& operation, bool is_async) {
  link().check_not_inherited();
  for (const CallLog* log : logs) log->admit(operation);
  for (CallLog* log : logs) log->record(operation, is_async);
  ++calls;
  if (before_each_call) before_each_call();
  if (abandoned_) link().fail(abandonment());
}

void Session::run(const Operation& operation) {
  begin_call(operation, /*is_async=*/false);
  const InCall marked;
  try {
    executor_.run(operation);
  } catch (...) {
    failure_was_seen = true;
    throw;
  }
}

Executor::Ticket Session::start(const Operation& operation) {
  begin_call(operation, /*is_async=*/true);
  const InCall marked;
  return executor_.start(operation);
}

void Session::wait(Executor::Ticket ticket) {
  link().check_not_inherited();
  const trace::Span span("await", trace::Lane::compute);
  if (const std::exception_ptr failure = executor_.wait(ticket)) {
    failure_was_seen = true;
    std::rethrow_exception(failure);
  }
}

bool Session::thread_is_in_call() { return in_call; }

void Session::abandon() {
  abandoned_ = true;
  abort_backend(abandonment().error());
}

Failure Session::abandonment() const {
  return {ErrorKind::exception,
          fmt::format(
              "rank {} abandoned an operation in flight, because an exception dropped its handle. "
              "To recover from an exception, catch it while the handle is still in scope.",
              world_->rank),
          {world_->rank}};
}

void Session::execute(const Operation& operation) {
  link().throw_if_failed();
  if (abandoned_) throw abandonment().error();
  Phase phase(operation.name(), trace::Lane::collectives);
  if (phase.is_recorded()) phase.describe(traffic_of(operation), peers_of(operation));
  if (operation.handover) operation.handover->hold_up(gpu::Stream::comm);
  if (operation.sends() && operation.to == operation.group->rank) {
    transfer(operation.in, operation.out, gpu::Stream::comm);
  } else {
    const Signature signature = ledger_.begin(operation);
    try {
      move_data(operation, signature);
    } catch (const std::exception& error) {
      if (abandoned_) throw abandonment().error();
      ledger_.mark_stalled();
      link().post(Alarm{});
      const Error cause = explain(error, "failed in " + describe(operation));
      close_backend();  // Its threads may be spinning on the transfer that was cut off.
      throw Error(cause);
    }
    ledger_.end();
  }
  if (operation.handover) operation.handover->record(gpu::Stream::comm);
}

/// Hands the operation to the backend, with its buffers on the backend's device.
void Session::move_data(const Operation& operation, const Signature& signature) {
  if (operation.is_alone())
    return transfer(operation.outgoing(0), operation.incoming(0), gpu::Stream::comm);
  const Device device = options_.follow_buffers ? operation.device() : backend_device_;
  const bool staged =
      !operation.only_meets() && (operation.handover ? Device::cuda : Device::cpu) != device;
  const Operation& local = staged ? staging_.bring_to(device, operation) : operation;
  local.is_collective() ? backend_->collective(local, signature) : backend_->point_to_point(local);
  if (staged) staging_.bring_back(operation);
}

void Session::abort_backend(const Error& cause) {
  const std::scoped_lock lock(backend_mutex_);
  if (backend_) backend_->abort(cause);
}

void Session::close_backend() {
  std::unique_lock lock(backend_mutex_);
  const std::unique_ptr<Backend> dropped = std::move(backend_);
  lock.unlock();  // A thread that aborts must not wait for the teardown.
}

Error Session::explain(const std::exception& error, const std::string& activity) {
  // An Error of this rank's own, such as CUDA's, is no symptom of another's fault.
  const auto* own = dynamic_cast<const Error*>(&error);
  Error cause = own != nullptr && own->kind() == ErrorKind::input
                    ? link().fail({own->kind(), own->what(), {world_->rank}})
                    : link().explain(own != nullptr ? own->kind() : ErrorKind::transport,
                                     fmt::format("{}: {}", activity, error.what()));
  abort_backend(cause);
  return cause;
}

std::shared_ptr<const Membership> Session::group_of(std::vector<int> world_ranks,
                                                    std::source_location where) {
  link().check_not_inherited();
  const std::scoped_lock lock(groups_mutex_);
  if (const auto known = groups_.find(world_ranks); known != groups_.end()) return known->second;
  auto group = std::make_shared<const Membership>(world_ranks, world_->rank);
  if (group->rank < 0) return group;
  groups_.emplace(std::move(world_ranks), group);
  Operation forming(Verb::subgroup, where);
  forming.group = group.get();
  run(forming);
  return group;
}

Error Session::fail(const std::exception_ptr& cause) {
  failure_was_seen = true;
  Failure failure = failure_from(cause, world_->rank);
  if (link().is_inherited()) return outcome_.emplace(failure.error());
  // A backend that is sent more than it expects may throw on a thread of its own.
  if (const Position position = ledger_.position();
      position.in_call() && !options_.check_signatures) {
    failure.message += fmt::format(
        "\nIt was in {} at {}, unchecked. "
        "LOCKSTEP_CHECK_SIGNATURES=1 will show whether the ranks' calls differ.",
        position.call.full, position.call.place);
  }
  return link().fail(failure);
}

std::optional<Error> Session::leave() {
  if (std::exchange(left_, true) || link().is_inherited()) return outcome_;
  if (abandoned_) link().fail(abandonment());
  executor_.stop();
  // Nobody is told that this rank has finished while its GPU still owes them data.
  if (backend_ != nullptr) {
    try {
      link().throw_if_failed();
      backend_->finish();
    } catch (const std::exception& error) {
      explain(error, "failed in its last operations");
    }
  }
  // The holder of the store writes the trace, since it outlives every rank.
  if (auto recording = trace::snapshot(); recording && !recording->file.empty())
    link().post(std::move(*recording));
  Position position = ledger_.position();
  position.condition = Condition::finished;
  position.meetings.clear();
  link().leave(std::move(position));
  outcome_ = link().failure();
  link().close();
  close_backend();
  if (std::optional<Error> failure = link().close_server()) outcome_ = std::move(failure);
  return outcome_;
}

}  // namespace lockstep::detail

#include "comm/group/session.h"

#include <fmt/format.h>
#include <xxhash.h>

#include "base/os/process.h"
#include "base/text.h"

namespace lockstep::detail {

Session::Session(Admission admission, const Link::Settings& settings, int world_size,
                 const JobOptions& options)
    : options_(options),
      world_(std::make_shared<Membership>(Membership::everyone(world_size, settings.rank))),
      groups_{{world_->world_ranks, world_}},
      main_(*this, {.world_size = world_size}, nullptr),
      link_(std::make_shared<Link>(
          std::move(admission), settings,
          Link::Hooks{.position = [this] { return position(); },
                      .needs_alarm = [this](Seconds elapsed) { return needs_alarm(elapsed); },
                      .on_failure = [this](const Error& cause) { abort_strands(cause); },
                      .on_group_failure = [this](const auto& failure) { time_out(failure); }})) {}

BackendSetup Session::backend_setup() const {
  return {.rank = world_->rank,
          .world_size = world_->size(),
          .local_size = link().started().local_size,
          .address = link().address(),
          .store = store().prefix("lockstep"),
          .options = options_,
          .report = [link = link_](ErrorKind kind, const std::string& symptom) {
            link->explain(kind, symptom);
          }};
}

void Session::connect(Backends backends) try {
  backends_ = std::move(backends);
  gpu::set_local_rank(link().started().local_rank, link().started().local_size);
  const auto& [for_cpu, for_gpu] = main_.connect(backends_.for_job(options_, backend_setup()));
  const Backend& first = for_cpu ? *for_cpu : *for_gpu;
  device_ = options_.device.value_or(for_cpu ? Device::cpu : Device::cuda);
  options_.follow_buffers = for_cpu && for_gpu;
  options_.backend = first.name();
  if (options_.follow_buffers) options_.backend += fmt::format("+{}", for_gpu->name());
  for (const int rank : world_->world_ranks) hosts_.push_back(first.host_of(rank));
  // A rank that finished at once would break a connection that its peer is still confirming.
  link().await_all_ready();
  if (const auto file = variable("LOCKSTEP_TRACE")) trace::start(world_->size(), *file);
} catch (const std::exception& error) {
  throw explain(error, "cannot connect to the other ranks from " + link().address());
}

void Session::begin_call(Operation& operation, bool is_async) {
  link().check_not_inherited();
  for (const CallLog* log : logs) log->admit(operation);
  for (CallLog* log : logs) log->record(operation, is_async);
  operation.serial = 2 * ++calls;  // A posted send_recv takes the odd one for its receive.
  if (before_each_call) before_each_call();
  if (abandoned_) link().fail(abandonment());
}

void Session::run(Strand& strand, Operation& operation) {
  begin_call(operation, /*is_async=*/false);
  const Callers::Inside marked(callers);
  try {
    strand.executor().run(operation);
  } catch (...) {
    note_error();
    throw;
  }
}

void Session::note_error() {
  if (link().failure() || abandoned_) failure_was_seen = true;
}

Executor::Ticket Session::start(Strand& strand, Operation& operation) {
  begin_call(operation, /*is_async=*/true);
  const Callers::Inside marked(callers);
  return strand.executor().start(operation);
}

std::vector<std::shared_ptr<Letter>> Session::post(Strand& strand, Operation& operation,
                                                   bool is_async) {
  begin_call(operation, is_async);
  const Callers::Inside marked(callers);
  trace::Span span(operation.name(), trace::Lane::collectives);
  if (span.is_recorded()) span.describe(traffic_of(operation), peers_of(operation));
  std::vector<std::shared_ptr<Letter>> letters;
  Operation half = operation;
  half.verb = Verb::send;
  if (operation.sends()) letters.push_back(strand.mailbox().post(half));
  half.verb = Verb::recv;
  ++half.serial;
  if (operation.receives()) letters.push_back(strand.mailbox().post(half));
  return letters;
}

void Session::abandon() {
  abandoned_ = true;
  abort_strands(abandonment().error());
}

Failure Session::abandonment() const {
  return {ErrorKind::exception,
          fmt::format(
              "rank {} abandoned an operation in flight, because an exception dropped its handle. "
              "To recover from an exception, catch it while the handle is still in scope.",
              world_->rank),
          {world_->rank}};
}

Error Session::explain(const std::exception& error, const std::string& activity,
                       bool raises_alarm) {
  if (abandoned_) return abandonment().error();
  if (raises_alarm) link().post(Alarm{});
  // An Error of this rank's own, such as CUDA's, is no symptom of another's fault.
  const auto* own = dynamic_cast<const Error*>(&error);
  Error cause = own != nullptr && own->kind() == ErrorKind::input
                    ? link().fail({own->kind(), own->what(), {world_->rank}})
                    : link().explain(own != nullptr ? own->kind() : ErrorKind::transport,
                                     fmt::format("{}: {}", activity, message_of(error)));
  abort_strands(cause);
  return cause;
}

std::shared_ptr<const Membership> Session::group_of(std::vector<int> world_ranks,
                                                    Operation forming) {
  link().check_not_inherited();
  const std::scoped_lock lock(groups_mutex_);
  if (const auto known = groups_.find(world_ranks); known != groups_.end()) return known->second;
  auto group = std::make_shared<const Membership>(world_ranks, world_->rank);
  if (group->rank < 0) return group;
  groups_.emplace(std::move(world_ranks), group);
  forming.group = group.get();
  run(main_, forming);
  return group;
}

Strand& Session::add_strand(const Membership& group) {
  const std::scoped_lock lock(strands_mutex_);
  const int number = ++strands_by_group_[group.id];
  const StrandName name{XXH3_64bits_withSeed(&number, sizeof(number), group.id), number,
                        world_->size()};
  return independent_.emplace_back(*this, name, &group);
}

// The members set themselves up as if they were a job of their own.
void Session::connect_group(Strand& strand, const Operation& forming) {
  BackendSetup setup = backend_setup();
  setup.rank = forming.group->rank;
  setup.world_size = forming.group->size();
  setup.options.pin_to_cores = false;
  // Longer than the call's timeout, so that the coordinator has said who is late.
  const Seconds patience = forming.timeout().value_or(options_.timeout) + Seconds(2);
  setup.store = link().store(patience).prefix(fmt::format("lockstep/group {:x}", strand.name().id));
  setup.count_ranks("here", true);
  std::vector<int> hosts;
  int before = -1;
  for (const int rank : forming.group->world_ranks) {
    hosts.push_back(hosts_[rank]);
    if (rank < world_->rank) before = std::max(before, rank);
  }
  // Gloo's check would take another group's new sockets for a stranger's, so a rank connects one
  // group at a time. The members lock in the order of their world ranks, which rules out a cycle.
  if (before >= 0) setup.store.get(fmt::format("locked/{}", before));
  const std::scoped_lock lock(connecting_);
  setup.store.set(fmt::format("locked/{}", world_->rank), "");
  strand.connect({.for_cpu = backends_.for_group(setup, hosts)});
}

std::vector<Strand*> Session::strands() {
  const std::scoped_lock lock(strands_mutex_);
  std::vector<Strand*> all{&main_};
  for (Strand& strand : independent_) all.push_back(&strand);
  return all;
}

Position Session::position_of_strands() {
  Position position{.uses_pytorch = uses_pytorch};
  for (Strand* strand : strands()) strand->add_to(position);
  return position;
}

Position Session::position() {
  // Before and after, so that no thread can start a call in between and then seem to be blocked.
  const bool was_busy = callers.may_call();
  Position position = position_of_strands();
  position.presence = was_busy || callers.may_call() ? Presence::busy : Presence::waiting;
  return position;
}

bool Session::needs_alarm(Seconds elapsed) {
  const std::scoped_lock lock(strands_mutex_);
  bool is_needed = main_.watch(elapsed);
  for (Strand& strand : independent_) is_needed |= strand.watch(elapsed);
  return is_needed;
}

void Session::abort_strands(const Error& cause) {
  for (Strand* strand : strands()) strand->abort(cause);
}

void Session::time_out(const GroupFailure& failure) {
  for (Strand* strand : strands()) {
    if (strand->name().id == failure.strand)
      strand->time_out({ErrorKind::timeout, failure.message, failure.ranks});
  }
}

Error Session::fail(const std::exception_ptr& cause) {
  failure_was_seen = true;
  Failure failure = failure_from(cause, world_->rank);
  if (link().is_inherited()) return outcome_.emplace(failure.error());
  // A backend that is sent more than it expects may throw on a thread of its own.
  if (const auto open = position_of_strands().calls; !open.empty() && !options_.check_signatures) {
    failure.message += fmt::format(
        "\nIt was in {} at {}, unchecked. "
        "LOCKSTEP_CHECK_SIGNATURES=1 will show whether the ranks' calls differ.",
        open.front().text.full, open.front().text.place);
  }
  return link().fail(failure);
}

std::optional<Error> Session::leave() {
  if (std::exchange(left_, true) || link().is_inherited()) return outcome_;
  if (abandoned_) link().fail(abandonment());
  for (Strand* strand : strands()) strand->finish();
  // The holder of the store writes the trace, since it outlives every rank.
  if (auto recording = trace::snapshot(); recording && !recording->file.empty())
    link().post(std::move(*recording));
  Position last = position_of_strands();
  last.presence = Presence::finished;
  last.calls.clear();
  link().leave(std::move(last));
  outcome_ = link().failure();
  link().close();
  for (Strand* strand : strands()) strand->close();
  if (std::optional<Error> failure = link().close_server()) outcome_ = std::move(failure);
  return outcome_;
}

}  // namespace lockstep::detail

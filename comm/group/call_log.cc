#include <algorithm>

#include <fmt/ranges.h>

#include <lockstep/comm/call_log.h>

#include "base/errors.h"
#include "comm/group/operation.h"
#include "comm/group/session.h"

namespace lockstep {
namespace {

void check_kind(std::string_view kind) {
  if (std::ranges::count(detail::verb_names, kind) == 0)
    detail::bad_argument("'{}' is no kind of call. The kinds are {}", kind,
                         fmt::join(detail::verb_names, ", "));
}

std::int64_t total(const std::vector<Call>& calls, std::int64_t Call::* bytes) {
  std::int64_t sum = 0;
  for (const Call& call : calls) sum += call.*bytes;
  return sum;
}

}  // namespace

CallLog::CallLog(Group group) : group_(std::move(group)) {
  detail::session_of(group_).logs.push_back(this);
}

CallLog::~CallLog() { std::erase(detail::session_of(group_).logs, this); }

void CallLog::forbid(const std::vector<std::string>& kinds) {
  std::ranges::for_each(kinds, check_kind);
  if (std::ranges::count(kinds, "subgroup") > 0)
    detail::bad_argument("forming a subgroup moves no data, so it cannot be forbidden");
  const std::scoped_lock lock(mutex_);
  forbidden_.insert(kinds.begin(), kinds.end());
}

void CallLog::allow_only(const std::vector<std::string>& kinds) {
  std::ranges::for_each(kinds, check_kind);
  const std::scoped_lock lock(mutex_);
  forbidden_ = {detail::verb_names.begin(), detail::verb_names.end()};
  forbidden_.erase("subgroup");
  for (const std::string& kind : kinds) forbidden_.erase(kind);
}

void CallLog::admit(const detail::Operation& operation) const {
  const std::scoped_lock lock(mutex_);
  if (forbidden_.contains(operation.kind()))
    detail::bad_argument("{} at {}: this kind of call is forbidden here", operation.name(),
                         detail::name_place(operation.where));
}

void CallLog::record(const detail::Operation& operation, bool is_async) {
  const bool is_to_itself = operation.sends() && operation.to == operation.group->rank;
  const auto traffic = is_to_itself ? detail::trace::Traffic{} : traffic_of(operation);
  const detail::trace::Peers ends = peers_of(operation);
  const std::vector<int>& members = operation.group->world_ranks;
  const std::scoped_lock lock(mutex_);
  calls_.push_back({.kind = operation.kind(),
                    .description = describe(operation),
                    .place = detail::name_place(operation.where),
                    .is_async = is_async,
                    .to = ends.to,
                    .from = ends.from,
                    .bytes_sent = traffic.sent,
                    .bytes_received = traffic.received});
  if (operation.verb == detail::Verb::subgroup) return;  // It moves no data.
  for (const int peer : operation.is_collective() ? members : std::vector{ends.to, ends.from}) {
    if (peer >= 0 && peer != members[operation.group->rank]) peers_.insert(peer);
  }
}

std::vector<Call> CallLog::calls() const {
  const std::scoped_lock lock(mutex_);
  return calls_;
}

std::int64_t CallLog::count(std::string_view kind) const {
  check_kind(kind);
  return std::ranges::count(calls(), kind, &Call::kind);
}

std::int64_t CallLog::bytes_sent() const { return total(calls(), &Call::bytes_sent); }
std::int64_t CallLog::bytes_received() const { return total(calls(), &Call::bytes_received); }

std::vector<int> CallLog::peers() const {
  const std::scoped_lock lock(mutex_);
  return {peers_.begin(), peers_.end()};
}

}  // namespace lockstep

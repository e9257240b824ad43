#include "comm/group/ledger.h"

#include <algorithm>

#include "base/text.h"

namespace lockstep::detail {
namespace {

constexpr Seconds stall_threshold{1};
constexpr Seconds alarm_interval{0.5};

/// A group's lane is its id, a hash, which will not collide with these small numbers.
std::uint64_t message_lane(int from, int to) {
  return (static_cast<std::uint64_t>(from) << 32) | static_cast<std::uint64_t>(to);
}

}  // namespace

Signature Ledger::begin(const Operation& operation) {
  const std::scoped_lock lock(mutex_);
  const Membership& group = *operation.group;
  const std::vector<int>& ranks = group.world_ranks;
  if (operation.is_collective()) signature_ = sign_collective(operation, ++reached_[group.id]);
  if (operation.sends()) ++reached_[message_lane(ranks[group.rank], ranks[operation.to])];
  if (operation.receives()) ++reached_[message_lane(ranks[operation.from], ranks[group.rank])];
  call_ = operation;
  ++calls_;
  condition_ = Condition::calling;
  waited_ = {};
  next_alarm_ = {};
  return signature_;
}

void Ledger::end() {
  const std::scoped_lock lock(mutex_);
  condition_ = Condition::running;
}

void Ledger::mark_stalled() {
  const std::scoped_lock lock(mutex_);
  condition_ = std::max(condition_, Condition::stalled);
}

bool Ledger::watch(Seconds elapsed) {
  const std::scoped_lock lock(mutex_);
  if (condition_ < Condition::calling) return false;
  waited_ += elapsed;
  const bool slow = options_.slow_warning > Seconds::zero() && waited_ >= options_.slow_warning;
  const Condition by_time = waited_ >= options_.timeout  ? Condition::overdue
                            : slow                       ? Condition::slow
                            : waited_ >= stall_threshold ? Condition::stalled
                                                         : Condition::calling;
  condition_ = std::max(condition_, by_time);
  if (condition_ == Condition::calling || waited_ < next_alarm_) return false;
  next_alarm_ = waited_ + alarm_interval;
  return true;
}

Position Ledger::position() const {
  const std::scoped_lock lock(mutex_);
  Position position{.condition = condition_, .calls = calls_, .waited = waited_.count()};
  for (const auto& [lane, reached] : reached_) position.counts.push_back({lane, reached});
  if (calls_ == 0) return position;

  const Membership& group = *call_.group;
  const std::vector<int>& ranks = group.world_ranks;
  const bool group_goes_without_saying =
      call_.verb == Verb::subgroup ||
      (group.size() == world_size_ && std::ranges::is_sorted(ranks));
  position.call = {
      .full = describe(call_) + (group_goes_without_saying ? "" : " on group " + name_group(ranks)),
      .place = name_place(call_.where),
      .name = call_.name(),
      .root = std::to_string(call_.root),
      .reduction = std::string(to_string(call_.op))};
  if (!position.in_call()) return position;

  if (call_.is_collective()) {
    const ConstBuffer subject = call_.subject();
    position.meetings.push_back({.lane = group.id,
                                 .number = reached_.at(group.id),
                                 .signature = signature_.hash,
                                 .members = ranks,
                                 .dtype = std::string(to_string(subject.dtype())),
                                 .shape = call_.uneven ? "" : to_string(subject.shape())});
    for (int member = 0; call_.uneven && member < group.size(); ++member) {
      position.meetings.back().sends.push_back(call_.outgoing(member).elements());
      position.meetings.back().expects.push_back(call_.incoming(member).elements());
    }
  }
  const auto add_message = [&](int from, int to, const ConstBuffer& buffer, std::uint64_t hash) {
    position.meetings.push_back({.lane = message_lane(from, to),
                                 .number = reached_.at(message_lane(from, to)),
                                 .signature = hash,
                                 .members = {from, to},
                                 .is_message = true,
                                 .dtype = std::string(to_string(buffer.dtype())),
                                 .shape = to_string(buffer.shape())});
  };
  const int own = ranks[group.rank];
  if (call_.sends()) add_message(own, ranks[call_.to], call_.in, sign_sent(call_));
  if (call_.receives()) add_message(ranks[call_.from], own, call_.out, sign_received(call_));
  return position;
}

}  // namespace lockstep::detail

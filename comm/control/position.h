// Where one rank stands: all that the coordinator needs to know to say who waits for whom.
#pragma once

#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

namespace lockstep::detail {

/// A lane is a numbered sequence of meetings: the collectives of one group, or the messages from
/// one rank to another. This is how many of one lane's meetings a rank has reached.
struct LaneCount {
  std::uint64_t lane = 0;
  std::uint64_t reached = 0;
  static auto fields(auto& self) { return std::tie(self.lane, self.reached); }
};

/// A point that cannot be passed until all of its members have reached it.
struct Meeting {
  std::uint64_t lane = 0;
  std::uint64_t number = 0;     ///< Counts from 1.
  std::uint64_t signature = 0;  ///< Must be the same for all members.
  std::vector<int> members;     ///< World ranks. For a message: the sender, then the receiver.
  bool is_message = false;
  std::string dtype;
  std::string shape;  ///< Empty if shapes may differ.

  /// If they may: how many elements this rank sends to each member, and expects from each.
  std::vector<std::int64_t> sends;
  std::vector<std::int64_t> expects;

  static auto fields(auto& self) {
    return std::tie(self.lane, self.number, self.signature, self.members, self.is_message,
                    self.dtype, self.shape, self.sends, self.expects);
  }
};

/// A call in words.
struct CallText {
  std::string full;   ///< Such as "reduce(float32[4], root 0, sum) on group {2, 3}".
  std::string place;  ///< Such as "main.cc:12".
  std::string name;
  std::string root;
  std::string reduction;

  static auto fields(auto& self) {
    return std::tie(self.full, self.place, self.name, self.root, self.reduction);
  }
};

enum class Condition : std::uint8_t {
  silent,    ///< Did not answer.
  running,   ///< In its own code.
  finished,  ///< Has left the job.
  calling,   ///< In a call, as are all below.
  stalled,   ///< For long enough to wonder, or with a call that has gone wrong.
  slow,      ///< For long enough to warn.
  overdue,   ///< For longer than its timeout.
};

struct Position {
  Condition condition = Condition::silent;
  std::uint64_t calls = 0;        ///< How many it has begun, which tells one call from the next.
  double waited = 0;              ///< Seconds in this call.
  CallText call;                  ///< The call that it is in, or else its last.
  std::vector<Meeting> meetings;  ///< What that call waits for.
  std::vector<LaneCount> counts;

  bool in_call() const { return condition >= Condition::calling; }
  bool blocked() const { return condition >= Condition::stalled; }

  static auto fields(auto& self) {
    return std::tie(self.condition, self.calls, self.waited, self.call, self.meetings, self.counts);
  }
};

}  // namespace lockstep::detail

// For tests and lessons that care how a result was reached, and not only what it is.
#pragma once

#include <cstdint>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/comm/group.h>

namespace lockstep {

/// One call that a rank made.
struct Call {
  /// The name of Group's function without `v` or `_async`, so "gather" for `gatherv_async` too.
  std::string kind;
  std::string description;  ///< Such as "send(float32[4] to 1)".
  std::string place;        ///< Such as "main.cc:12".
  bool is_async = false;
  int to = -1;    ///< The world rank that a message goes to, or -1.
  int from = -1;  ///< The world rank that a message comes from, or -1.

  /// The data that the call must move. A backend may choose another route, so a collective counts
  /// as if each part went straight to its receiver, and an all-reduce as if it went round a ring.
  std::int64_t bytes_sent = 0;
  std::int64_t bytes_received = 0;
};

/// Records the calls that this rank starts, on any of its groups, for as long as the log exists:
///
///     CallLog log(world);
///     log.forbid({"all_reduce", "gather"});
///     my_ring(world, x);
///     EXPECT_EQ(log.peers().size(), 2);
///
/// Create and destroy a log while no other thread makes calls. Several logs may exist at once.
class CallLog {
 public:
  explicit CallLog(Group group);
  ~CallLog();
  CallLog(const CallLog&) = delete;
  CallLog& operator=(const CallLog&) = delete;

  /// From now on a call of one of these kinds is not made, but throws an Error of kind `argument`
  /// that names its line. Forming a subgroup moves no data, so it cannot be forbidden.
  void forbid(const std::vector<std::string>& kinds);

  /// Allows these kinds, even if they were forbidden before, and forbids all others.
  void allow_only(const std::vector<std::string>& kinds);

  /// In the order in which they were started.
  std::vector<Call> calls() const;

  /// How many of them are of that kind. Here and above, an unknown kind throws an Error.
  std::int64_t count(std::string_view kind) const;

  std::int64_t bytes_sent() const;
  std::int64_t bytes_received() const;

  /// The other end of each message and the other members of each collective, as world ranks in
  /// ascending order.
  std::vector<int> peers() const;

 private:
  friend class detail::Session;
  void admit(const detail::Operation& operation) const;
  void record(const detail::Operation& operation, bool is_async);

  Group group_;
  mutable std::mutex mutex_;  ///< Guards the members below.
  std::set<std::string, std::less<>> forbidden_;
  std::vector<Call> calls_;
  std::set<int> peers_;
};

}  // namespace lockstep

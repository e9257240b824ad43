#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <source_location>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/base/buffer.h>
#include <lockstep/comm/parts.h>
#include <lockstep/comm/pending.h>

namespace lockstep {

class Group;

namespace detail {
class Session;
struct Membership;
struct Operation;
Session& session_of(const Group& group);

/// For the test kit. Both are about all of this rank's calls, on any group.
std::int64_t calls_so_far(const Group& group);
void before_each_call(const Group& group, std::function<void()> action);

/// What a handle to a group adds to each of its calls.
struct CallSettings {
  std::string label;  ///< Words that the members compare as a part of the call.

  /// Memory that the members of a host share. If there is any, each buffer of a gather, all-gather
  /// or broadcast must lie in it, just where its receivers want it. They then only wait.
  ConstBuffer shared_memory;

  /// The true name of an element type that DType lacks, and that travels as another. It must last.
  std::string_view dtype;

  /// The same on every member. It says that these calls run while the ranks compute.
  bool overlaps = false;

  int tag = 0;
  std::optional<Seconds> timeout;
};

/// The same group, after `change` has been made to its settings.
Group with_settings(Group group, const std::function<void(CallSettings&)>& change);

/// For the Python package. See Excuse, and Callers::set_bystanders.
void excuse_leaving(const Group& group, bool is_exception, const std::string& message);
void set_bystanders(const Group& group, const std::vector<int>& threads);
void advise_in_pytorchs_words(const Group& group);
}  // namespace detail

/// Integers wrap around. `min` and `max` give NaN if any input is NaN. `mean` of integers rounds
/// toward zero.
enum class ReduceOp : std::uint8_t { sum, product, min, max, mean };

/// The enumerator's name, such as "sum".
std::string_view to_string(ReduceOp op);

/// The source of a receive that takes a message from whichever member sends one.
inline constexpr int any_rank = std::numeric_limits<int>::min();

/// An ordered set of ranks that communicate. It is a handle: copies name the same group, and are
/// usable until the job ends.
///
/// Who calls: every member makes the same collectives in the same order. The members compare their
/// calls before any result is written, and a difference ends the job with a report.
///
/// Order: a rank's operations, blocking or not, run in the order issued, across all its groups.
/// Calls from several threads are safe, but then keeping one order is up to the caller. A group
/// from `independent` stands outside that order.
///
/// Ranks: every rank argument counts within this group.
///
/// Memory: inputs are never modified. Outputs may not overlap each other or an input, except that
/// in a gather, scatter or all-gather the single buffer may be the caller's own part.
///
/// GPUs: every backend takes buffers on either device, but one call's are all on one. A call on GPU
/// buffers is in order with the other work queued there, and need not wait for the GPU.
///
/// Failure: a bad argument throws Error at once, and the group stays usable. One of kind `gpu` ends
/// the job if it leaves the rank's function. Any other means that the job has failed: outputs hold
/// unspecified values, all buffers are safe to free, and every later call throws the same Error.
///
/// `where` is the caller's file and line, for reports. It is never compared.
class Group {
 public:
  /// A caller's file and line.
  using Where = std::source_location;

  /// This process's position in the group, or -1 if it is not a member.
  int rank() const;

  /// The number of members.
  int size() const;
  bool is_member() const { return rank() >= 0; }

  /// The rank in the whole job of the member `rank`.
  int world_rank(int rank) const;

  /// The backend that moves the data, such as "gloo". Never "auto". It is "shm+gloo" if that chose
  /// shared memory within each host and Gloo between hosts.
  std::string_view backend() const;

  /// Where to compute: the job's choice, or else the GPU under nccl and the CPU otherwise.
  Device device() const;

  /// Returns once every member has called it.
  void barrier(Where where = Where::current()) const;

  /// Copies the root's `x` into everyone's.
  void broadcast(const Buffer& x, int root, Where where = Where::current()) const;

  /// Replaces everyone's `x` by the elementwise reduction of all. Every member gets the same bits.
  void all_reduce(const Buffer& x, ReduceOp op = ReduceOp::sum,
                  Where where = Where::current()) const;

  /// Replaces the root's `x` by the elementwise reduction of all. The others' stay as they are.
  void reduce(const Buffer& x, int root, ReduceOp op = ReduceOp::sum,
              Where where = Where::current()) const;

  /// Part i of the root's `out` becomes member i's `in`. The others' `out` is ignored.
  void gather(const ConstBuffer& in, const Parts& out, int root,
              Where where = Where::current()) const;

  /// Member i's `out` becomes part i of the root's `in`. The others' `in` is ignored.
  void scatter(const ConstParts& in, const Buffer& out, int root,
               Where where = Where::current()) const;

  /// Part i of everyone's `out` becomes member i's `in`.
  void all_gather(const ConstBuffer& in, const Parts& out, Where where = Where::current()) const;

  /// Member i's `out` becomes the elementwise reduction of part i of everyone's `in`.
  void reduce_scatter(const ConstParts& in, const Buffer& out, ReduceOp op = ReduceOp::sum,
                      Where where = Where::current()) const;

  /// Part i of member j's `out` becomes part j of member i's `in`.
  void all_to_all(const ConstParts& in, const Parts& out, Where where = Where::current()) const;

  /// The same five for parts of unequal length. Shapes are not compared; the number of elements
  /// that a member sends must be the number that its receiver has room for.
  void gatherv(const ConstBuffer& in, const Parts& out, int root,
               Where where = Where::current()) const;
  void scatterv(const ConstParts& in, const Buffer& out, int root,
                Where where = Where::current()) const;
  void all_gatherv(const ConstBuffer& in, const Parts& out, Where where = Where::current()) const;
  void reduce_scatterv(const ConstParts& in, const Buffer& out, ReduceOp op = ReduceOp::sum,
                       Where where = Where::current()) const;
  void all_to_allv(const ConstParts& in, const Parts& out, Where where = Where::current()) const;

  /// Messages from one rank to another match in order, whichever group carries them, and must
  /// agree in dtype and shape. A send waits for its receive at every size, so two ranks that both
  /// send first are deadlocked: use `send_recv`.
  void send(const ConstBuffer& x, int to, Where where = Where::current()) const;
  void recv(const Buffer& x, int from, Where where = Where::current()) const;

  /// Sends `in` and receives `out` at the same time. `to` and `from` may both be the caller.
  void send_recv(const ConstBuffer& in, int to, const Buffer& out, int from,
                 Where where = Where::current()) const;

  /// The group of `ranks`, in that order. Only they need call. The first call for a member list
  /// blocks until all have made it; later ones are free. Any other caller gets, at once, a group
  /// whose `is_member()` is false and whose operations throw.
  Group subgroup(const std::vector<int>& ranks, Where where = Where::current()) const;

  /// A collective that puts members of one `color` into one group, ordered by `key` and then by
  /// rank. A negative color gives an empty group of which the caller is not a member.
  Group split(int color, int key = 0, Where where = Where::current()) const;

  /// A collective that makes a new group of the same members, with connections of its own:
  ///
  /// - Its collectives keep an order of their own, and do not wait for calls on other groups. So a
  ///   thread can use it beside the others. Those on GPU buffers stay in the rank's one order.
  /// - Its messages start at once, and wait for no other call. A receive takes the oldest message
  ///   on this group that has its tag and its source, which may be `any_rank`. A message in GPU
  ///   memory passes through the host's.
  /// - A timeout fails only this group, on all its members. The job goes on if they catch that.
  ///
  /// Its subgroups are ordinary ones.
  Group independent(Where where = Where::current()) const;

  /// Frees an independent group before the job ends. It withdraws the receives that nothing has
  /// come for, and waits for all other calls in flight. The end of the job does the same.
  void close() const;

  /// The same independent group, with this tag on its messages. The default is 0.
  Group with_tag(int tag) const;

  /// The same group, with this in place of the job's timeout.
  Group with_timeout(Seconds timeout) const;

  /// The asynchronous forms check their arguments, queue the operation and return.
  Pending barrier_async(Where where = Where::current()) const;
  Pending broadcast_async(const Lasting<Buffer>& x, int root, Where where = Where::current()) const;
  Pending all_reduce_async(const Lasting<Buffer>& x, ReduceOp op = ReduceOp::sum,
                           Where where = Where::current()) const;
  Pending reduce_async(const Lasting<Buffer>& x, int root, ReduceOp op = ReduceOp::sum,
                       Where where = Where::current()) const;
  Pending gather_async(const Lasting<ConstBuffer>& in, const Lasting<Parts>& out, int root,
                       Where where = Where::current()) const;
  Pending scatter_async(const Lasting<ConstParts>& in, const Lasting<Buffer>& out, int root,
                        Where where = Where::current()) const;
  Pending all_gather_async(const Lasting<ConstBuffer>& in, const Lasting<Parts>& out,
                           Where where = Where::current()) const;
  Pending reduce_scatter_async(const Lasting<ConstParts>& in, const Lasting<Buffer>& out,
                               ReduceOp op = ReduceOp::sum, Where where = Where::current()) const;
  Pending all_to_all_async(const Lasting<ConstParts>& in, const Lasting<Parts>& out,
                           Where where = Where::current()) const;
  Pending gatherv_async(const Lasting<ConstBuffer>& in, const Lasting<Parts>& out, int root,
                        Where where = Where::current()) const;
  Pending scatterv_async(const Lasting<ConstParts>& in, const Lasting<Buffer>& out, int root,
                         Where where = Where::current()) const;
  Pending all_gatherv_async(const Lasting<ConstBuffer>& in, const Lasting<Parts>& out,
                            Where where = Where::current()) const;
  Pending reduce_scatterv_async(const Lasting<ConstParts>& in, const Lasting<Buffer>& out,
                                ReduceOp op = ReduceOp::sum, Where where = Where::current()) const;
  Pending all_to_allv_async(const Lasting<ConstParts>& in, const Lasting<Parts>& out,
                            Where where = Where::current()) const;
  Pending send_async(const Lasting<ConstBuffer>& x, int to, Where where = Where::current()) const;
  Pending recv_async(const Lasting<Buffer>& x, int from, Where where = Where::current()) const;
  Pending send_recv_async(const Lasting<ConstBuffer>& in, int to, const Lasting<Buffer>& out,
                          int from, Where where = Where::current()) const;

 private:
  friend class Job;
  friend detail::Session& detail::session_of(const Group& group);
  friend Group detail::with_settings(Group group,
                                     const std::function<void(detail::CallSettings&)>& change);
  Group(std::shared_ptr<detail::Session> session,
        std::shared_ptr<const detail::Membership> members);

  detail::Strand& prepare(detail::Operation& operation) const;  ///< Returns where it runs.
  Group form(std::vector<int> world_ranks, Where where) const;
  Pending post(detail::Operation& operation, bool is_async) const;
  void run(detail::Operation operation) const;
  Pending start(detail::Operation operation) const;

  std::shared_ptr<detail::Session> session_;
  std::shared_ptr<const detail::Membership> members_;
  detail::Strand* strand_;  ///< The session owns it.
  std::shared_ptr<const detail::CallSettings> settings_;
};

}  // namespace lockstep

// One call on a Group, as a value that can be checked, queued, described and handed to a backend.
#pragma once

#include <array>
#include <string_view>

#include <lockstep/base/detail/call_site.h>
#include <lockstep/comm/group.h>

#include "base/gpu/runtime.h"
#include "base/trace/recorder.h"

namespace lockstep::detail {

/// Who is in a group. Its ordered member list is its identity.
struct Membership {
  Membership(std::vector<int> members, int own_world_rank);
  static Membership everyone(int world_size, int own_world_rank);

  int size() const { return static_cast<int>(world_ranks.size()); }

  /// The group of those members, in that order. This process must be a member of this one.
  Membership subset(std::vector<int> members) const;

  std::vector<int> world_ranks;
  int rank = -1;     ///< This process's position among them.
  std::uint64_t id;  ///< A hash of `world_ranks`, so the same on every member.
};

enum class Verb : std::uint8_t {
  subgroup,  // Moves nothing: the members meet.
  split,     // An all-gather of colors and keys.
  barrier,
  broadcast,
  all_reduce,
  reduce,
  gather,
  scatter,
  all_gather,
  reduce_scatter,
  all_to_all,
  send,
  recv,
  send_recv,
};

inline constexpr std::array verb_names{
    "subgroup", "split",      "barrier",        "broadcast",  "all_reduce", "reduce", "gather",
    "scatter",  "all_gather", "reduce_scatter", "all_to_all", "send",       "recv",   "send_recv"};

struct Operation {
  Operation() = default;
  Operation(Verb what, std::source_location place) : verb(what), where(CallSite::or_else(place)) {}

  Verb verb = Verb::barrier;
  bool uneven = false;        ///< One of the forms for parts of unequal length.
  bool was_compared = false;  ///< It is a step of a call whose signatures have been compared.
  bool is_posted = false;     ///< It is a message on an independent group.
  ConstBuffer in;
  ConstParts in_parts;
  Buffer out;  ///< Also the buffer of a call that works in place.
  Parts out_parts;
  int root = 0;
  int to = 0;
  int from = 0;
  ReduceOp op = ReduceOp::sum;
  Place where;
  const Membership* group = nullptr;
  std::shared_ptr<const CallSettings> settings;  ///< Usually null.
  std::uint64_t serial = 0;                      ///< It grows with each call that the rank issues.

  /// Only if the buffers are on the GPU, and there is work to do on them. It first marks where the
  /// compute stream has made the inputs, and then where the comm stream has made the outputs.
  std::shared_ptr<gpu::Event> handover;

  template <Verb... Any>
  bool is() const {
    return ((verb == Any) || ...);
  }

  std::string_view label() const { return settings ? settings->label : std::string_view(); }
  int tag() const { return settings ? settings->tag : 0; }
  std::optional<Seconds> timeout() const { return settings ? settings->timeout : std::nullopt; }
  std::string_view dtype_name(const ConstBuffer& buffer) const {
    return settings && !settings->dtype.empty() ? settings->dtype : to_string(buffer.dtype());
  }

  bool is_in_place() const {
    return settings && settings->shared_memory.bytes() > 0 &&
           is<Verb::broadcast, Verb::gather, Verb::all_gather>();
  }

  bool sends() const { return verb == Verb::send || verb == Verb::send_recv; }
  bool receives() const { return verb == Verb::recv || verb == Verb::send_recv; }
  bool is_collective() const { return !sends() && !receives(); }
  bool only_meets() const { return is<Verb::barrier, Verb::subgroup>(); }
  bool is_root() const { return group->rank == root; }
  bool has_root() const { return is<Verb::broadcast, Verb::reduce, Verb::gather, Verb::scatter>(); }
  bool reduces() const { return is<Verb::all_reduce, Verb::reduce, Verb::reduce_scatter>(); }

  /// Where its buffers are. An empty one counts only if all are empty.
  Device device() const { return handover ? Device::cuda : subject().device(); }

  /// A collective of a group of one. It waits for nobody, and is at most a copy.
  bool is_alone() const { return is_collective() && group->size() == 1; }

  /// The same, when the output already holds the result.
  bool has_nothing_to_do() const {
    return is_alone() && (outgoing(0).bytes() == 0 || outgoing(0).data() == incoming(0).data());
  }

  /// Which of the four buffers this member uses.
  bool uses_in() const { return sends() || is<Verb::gather, Verb::all_gather, Verb::split>(); }
  bool uses_in_parts() const {
    return is<Verb::reduce_scatter, Verb::all_to_all>() || (verb == Verb::scatter && is_root());
  }
  bool uses_out() const { return receives() || reduces() || is<Verb::broadcast, Verb::scatter>(); }
  bool uses_out_parts() const {
    return is<Verb::all_gather, Verb::all_to_all, Verb::split>() ||
           (verb == Verb::gather && is_root());
  }

  ConstBuffer in_part(int member) const { return in_parts.part(member, group->size()); }
  Buffer out_part(int member) const { return out_parts.part(member, group->size()); }

  /// What this member sends to `member`, and where it puts what `member` sends. Empty if nothing
  /// moves that way. Defined for the collectives that have parts, which are all a special case of
  /// "everyone sends something to everyone".
  ConstBuffer outgoing(int member) const;
  Buffer incoming(int member) const;

  /// The buffer whose dtype and shape stand for a collective on every member.
  ConstBuffer subject() const {
    if (uses_in()) return in;
    if (uses_out()) return out;
    return uses_in_parts() ? in_part(group->rank) : ConstBuffer();
  }

  /// The name of the Group function, such as "gatherv".
  const char* name() const;

  /// The same without the v.
  const char* kind() const { return verb_names.at(static_cast<std::size_t>(verb)); }
};

/// As if each part went straight to its receiver, and an all-reduce in slices.
trace::Traffic traffic_of(const Operation& call);

trace::Peers peers_of(const Operation& call);

/// Such as "float32[2, 3]".
std::string describe(const ConstBuffer& buffer);

/// The call for a report, such as "reduce(float32[4], root 0, sum)".
std::string describe(const Operation& call);

/// Throws an Error of kind `argument`, with the caller's file and line, for anything that one
/// member can see to be wrong by itself. Backends rely on this and check nothing. Returns the
/// device of the buffers.
Device validate(const Operation& call);

/// The same for the member list of a subgroup of `parent`.
void validate_subgroup(const Membership& parent, const std::vector<int>& ranks,
                       std::source_location where);

/// Throws unless `rank`, the argument called `role`, counts within `group`.
void check_rank(const Membership& group, int rank, std::string_view role);

/// Such as "main.cc:12".
std::string name_place(Place where);

}  // namespace lockstep::detail

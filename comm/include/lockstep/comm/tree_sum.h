// A sum of float32 arrays that has the same bits however many ranks compute its terms.
//
// The terms are numbered, and one binary tree adds them. A node of the tree is a range of terms.
// Its value is the sum of its two halves, and the left half is never the smaller. With 8 terms:
//
//     ((0 + 1) + (2 + 3)) + ((4 + 5) + (6 + 7))
//      '-----'   '------------'   '-----------'
//      rank 0        rank 1           rank 2
//
// A rank adds up the nodes that it owns whole, and sends only those: rank 1 sends (2 + 3) and 4.
// Who owns what changes where an addition is done, but never which additions are done.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <lockstep/base/range.h>
#include <lockstep/comm/group.h>

namespace lockstep {

/// A node of the tree, and the memory for its value.
struct PartialSum {
  Range node;
  Buffer value;
};

/// Holds the partial sums of a group's members, and plans how they become the total. Each member
/// first fills in its `own_sums`. Then all run the `Level`s of a gather, or their `Slices`.
///
/// Where the backend has shared memory, the sums of a host's members lie in one buffer. Whoever
/// adds them reads them in place, and only the sums of whole hosts cross the network.
class TreeSum {
 public:
  /// The tree's additions that lead from some nodes to larger ones. They overwrite the `known`.
  struct Additions {
    std::vector<PartialSum> known;
    std::vector<PartialSum> wanted;

    void run() const;
  };

  /// A `gatherv` to rank 0 of `group`, and what that rank can then add up.
  struct Level {
    Group group;
    ConstBuffer own_sums;
    Parts everyones_sums;
    Additions additions;
  };

  /// A reduce-scatter: each member gets one slice of all partial sums, and adds that slice up.
  class Slices {
   public:
    /// A collective, to call once this member's sums are final within the slices. It first waits
    /// for this host's members. With `in_flight` it then only starts to send, and appends handles.
    void exchange(std::vector<Pending>* in_flight = nullptr) const;

    /// Call it when the exchange has ended. It writes this member's slice of the `total`. With
    /// `Total::apart` it is a collective.
    void add_up() const;

   private:
    friend class TreeSum;
    explicit Slices(const TreeSum& tree) : tree_(&tree) {}

    const TreeSum* tree_;
    std::vector<Additions> for_other_hosts_;
    std::vector<std::pair<ConstParts, Parts>> rounds_;  ///< What is sent, and what is received.
    Additions own_;
  };

  /// Whether the members of a host share one total. If each needs only its own slice, they can keep
  /// it `apart`, in their `own_memory`. That saves the memory of one array.
  enum class Total : std::uint8_t { shared, apart };

  /// A collective, for `terms` arrays of `length` floats. Reports call its steps by its `name`.
  TreeSum(const Group& group, int terms, std::int64_t length, Device device = Device::cpu,
          const std::string& name = "tree sum", Total total = Total::shared);
  TreeSum(const TreeSum&) = delete;
  TreeSum& operator=(const TreeSum&) = delete;

  /// The nodes that this member must add up by itself. Each value is 256-byte aligned.
  const std::vector<PartialSum>& own_sums() const { return sums_[group_.rank()]; }

  /// Where the result goes. Only read it, since the members of a host may share it.
  Buffer total() const { return total_; }

  /// As long as the total, and this member's to change from the end of one sum to the next's start.
  Buffer own_memory() const { return own_memory_; }

  /// The group on which to broadcast or all-gather the `total`, in place. End each sum with one of
  /// those. Members that share the memory then only wait for each other, and copy nothing.
  const Group& group() const { return in_place_; }

  /// Whether all members share their memory, so that nothing is sent at all.
  bool is_in_one_buffer() const { return is_shared() && hosts_.size() == 1; }

  /// A collective. These levels leave the total with member 0: first each host gathers its members'
  /// sums, and then member 0 gathers the hosts' sums. A level with one member is left out.
  std::vector<Level> plan_gather();

  /// Member i will add up the elements `slices[i]`. If member 0 adds up all of them, the same
  /// exchange can take the `returned` elements of its total back to the other hosts.
  Slices plan_slices(const std::vector<Range>& slices, const Range& returned = {});

 private:
  bool is_shared() const { return hosts_.size() < sums_.size(); }
  void find_hosts(const std::function<int(int)>& host_of_member);
  bool share_memory(const std::string& name);
  const std::vector<int>& own_host() const;
  std::vector<Range> nodes_of(const std::vector<int>& members) const;
  std::int64_t rows_of_host() const;
  Buffer allocate(std::int64_t elements);
  Buffer row(std::int64_t index) const;
  Buffer joined(const std::vector<PartialSum>& sums) const;
  Additions additions_of_host(const Range& elements) const;
  std::vector<PartialSum> make_inbox(const std::vector<Range>& nodes, std::int64_t length,
                                     std::int64_t stride);
  int carrier_for(int owner, const std::vector<int>& host) const;

  Group group_;
  Group in_place_;
  Group neighbours_;  ///< This host's members. Only for use if the memory is shared.
  int terms_;
  std::int64_t length_;
  std::int64_t stride_;  ///< From one row to the next. A row holds the value of one node.
  Device device_;
  bool shares_total_;

  /// The members that share memory. Where nothing is shared, each member counts as a host.
  std::vector<std::vector<int>> hosts_;

  /// By member: its turn when the terms are handed out. The members of a host have neighbouring
  /// turns, so that the host owns large nodes however its ranks are numbered.
  std::vector<int> turns_;

  std::vector<std::shared_ptr<void>> memory_;
  Buffer rows_;
  std::vector<std::vector<PartialSum>> sums_;  ///< By member. Those of other hosts have none.
  Buffer own_memory_;
  Buffer total_;
};

}  // namespace lockstep

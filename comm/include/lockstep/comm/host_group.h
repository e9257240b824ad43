// The ranks of one host, and memory that they share.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/comm/group.h>

namespace lockstep {

/// Memory that the ranks of a host all have. To know that another rank has written
/// something, first meet it in a collective.
struct SharedBuffer {
  std::shared_ptr<void> memory;  ///< Null if the system refused it.
  std::size_t bytes = 0;
  std::string obstacle;  ///< What the system said, if it was this rank that it refused.
};

/// The members of a group that run on this rank's host. Containers count as hosts of their own.
class HostGroup {
 public:
  /// Takes the next bytes of a buffer's contents.
  using Append = std::function<void(std::string_view bytes)>;

  /// A collective of `group`. Members that give different keys count as being on different hosts.
  explicit HostGroup(const Group& group, std::string_view key = {},
                     Group::Where where = Group::Where::current());

  /// For each host, its members' ranks in `group`, in ascending order.
  const std::vector<std::vector<int>>& hosts() const { return hosts_; }

  /// Those of this host. The first one leads it. Pass them to `subgroup` to communicate.
  const std::vector<int>& members() const { return hosts_[own_host_]; }
  bool leads() const { return members().front() == group_.rank(); }

  /// A collective of the whole `group`, which gives each host one buffer. The leader's `bytes` set
  /// its size, which is at least 1. It starts as zeros. If the members give a `fill`, it holds what
  /// the leader's appends, and can only be read. If the system refuses any member, as under
  /// `ulimit -f`, no member gets a buffer.
  SharedBuffer share(std::size_t bytes, const std::function<void(const Append&)>& fill = {},
                     Group::Where where = Group::Where::current()) const;

 private:
  Group group_;
  std::vector<std::vector<int>> hosts_;
  int own_host_ = 0;
};

}  // namespace lockstep

#include <algorithm>
#include <functional>

#include <lockstep/comm/host_group.h>
#include <lockstep/comm/tree_sum.h>

#include "base/errors.h"
#include "base/gpu/memory.h"
#include "base/sum_tree.h"
#include "comm/group/hosts.h"
#include "comm/group/session.h"

namespace lockstep {
namespace {

constexpr std::int64_t floats_in_256_bytes = 64;

Buffer slice_of(const Buffer& whole, const Range& elements) {
  return whole.slice(elements.begin, elements.end);
}

}  // namespace

TreeSum::TreeSum(const Group& group, int terms, std::int64_t length, Device device,
                 const std::string& name, Total total)
    : group_(group),
      in_place_(group),
      neighbours_(group),
      terms_(terms),
      length_(length),
      stride_((length + floats_in_256_bytes - 1) / floats_in_256_bytes * floats_in_256_bytes),
      device_(device),
      shares_total_(total == Total::shared),
      sums_(group.size()) {
  if (terms < 1 || length < 0)
    detail::bad_argument("a tree sum cannot have {} terms of {} floats", terms, length);
  if (!share_memory(name)) {
    find_hosts(std::identity());
    rows_ = allocate(rows_of_host() * stride_);
    shares_total_ = false;
  }
  std::int64_t next_row = 0;
  for (const int member : own_host()) {
    if (member == group.rank()) own_memory_ = row(next_row);
    for (const Range& node : nodes_of({member})) sums_[member].push_back({node, row(next_row++)});
    if (sums_[member].empty()) ++next_row;
  }
  total_ = shares_total_ ? row(rows_of_host()) : own_memory_;
}

void TreeSum::find_hosts(const std::function<int(int)>& host_of_member) {
  hosts_ = detail::members_by_host(group_.size(), 0, host_of_member);
  turns_.resize(group_.size());
  int turn = 0;
  for (const std::vector<int>& host : hosts_) {
    for (const int member : host) turns_[member] = turn++;
  }
}

/// A shared total gets a row of its own, so a member may begin its next sum while others still read
/// it.
bool TreeSum::share_memory(const std::string& name) {
  detail::Session& session = detail::session_of(group_);
  const auto host_of = [&](int member) { return session.host_of(group_.world_rank(member)); };
  find_hosts(host_of);
  if (device_ != Device::cpu || !is_shared()) return false;

  // Members that differ in these numbers share nothing. The first call that sends tells them so.
  const HostGroup host(group_, fmt::format("{} {} {}", host_of(group_.rank()), terms_, length_));
  if (host.hosts() != hosts_) return false;
  const std::int64_t elements = (rows_of_host() + (shares_total_ ? 1 : 0)) * stride_;
  const SharedBuffer shared = host.share(elements * sizeof(float));
  if (!shared.memory) return false;
  rows_ = Buffer(memory_.emplace_back(shared.memory).get(), DType::float32, {elements});

  // The calls carry no data, so only the label can show that a member is in another sum.
  int number = ++session.shared_sums;
  group_.broadcast(number, 0);
  const std::string label = fmt::format("{} {}", name, number);
  const auto sharing = [&](const Group& group, const ConstBuffer& memory) {
    return detail::with_settings(group, [&](detail::CallSettings& settings) {
      settings.label = label;
      settings.shared_memory = memory;
    });
  };
  in_place_ = sharing(group_, shares_total_ ? row(rows_of_host()) : Buffer());
  neighbours_ = sharing(group_.subgroup(own_host()), rows_);
  return true;
}

const std::vector<int>& TreeSum::own_host() const {
  return hosts_[detail::host_with(group_.rank(), hosts_)];
}

/// What members with neighbouring turns add up to. Members beyond the number of terms get none.
std::vector<Range> TreeSum::nodes_of(const std::vector<int>& members) const {
  const int busy = std::min(group_.size(), terms_);
  const auto first_term = [&](int turn) {
    return turn < busy ? share_of(terms_, busy, turn).begin : terms_;
  };
  return detail::whole_nodes(
      {0, terms_}, {first_term(turns_[members.front()]), first_term(turns_[members.back()] + 1)});
}

/// A member with no node still has a row, which is its `own_memory`.
std::int64_t TreeSum::rows_of_host() const {
  std::int64_t rows = 0;
  for (const int member : own_host())
    rows += std::max<std::int64_t>(std::ssize(nodes_of({member})), 1);
  return rows;
}

Buffer TreeSum::allocate(std::int64_t elements) {
  const Shape shape{elements};
  memory_.emplace_back(detail::allocate_array(DType::float32, shape, device_),
                       [device = device_](void* data) { detail::release_array(data, device); });
  return {memory_.back().get(), DType::float32, shape, device_};
}

Buffer TreeSum::row(std::int64_t index) const {
  return rows_.slice(index * stride_, (index * stride_) + length_);
}

/// One buffer that spans sums in neighbouring rows, so that one call can send them all.
Buffer TreeSum::joined(const std::vector<PartialSum>& sums) const {
  if (sums.empty()) return rows_.slice(0, 0);
  const std::int64_t elements = ((std::ssize(sums) - 1) * stride_) + length_;
  return {sums.front().value.data(), DType::float32, {elements}, device_};
}

/// From the sums of this host's members to the sums of the host, within those elements. The host's
/// node i overwrites row i. The rows are in the order of the tree, so that row has been read by
/// then.
TreeSum::Additions TreeSum::additions_of_host(const Range& elements) const {
  Additions additions;
  for (const int member : own_host()) {
    for (const auto& [node, value] : sums_[member])
      additions.known.push_back({node, slice_of(value, elements)});
  }
  for (const Range& node : nodes_of(own_host()))
    additions.wanted.push_back({node, slice_of(row(std::ssize(additions.wanted)), elements)});
  return additions;
}

// Gathering to a master.

std::vector<TreeSum::Level> TreeSum::plan_gather() {
  const Additions of_host = additions_of_host({0, length_});
  std::vector<Level> levels;
  if (own_host().size() > 1) {
    std::vector<Buffer> parts;
    for (const int member : own_host()) parts.push_back(joined(sums_[member]));
    levels.push_back({neighbours_, joined(own_sums()), parts, of_host});
  }
  if (hosts_.size() > 1 && own_host().front() == group_.rank()) {
    std::vector<PartialSum> gathered = of_host.wanted;
    std::vector<Buffer> parts{joined(gathered)};
    for (std::size_t host = 1; host < hosts_.size() && group_.rank() == 0; ++host) {
      const std::vector<PartialSum> inbox = make_inbox(nodes_of(hosts_[host]), length_, stride_);
      parts.push_back(joined(inbox));
      gathered.insert(gathered.end(), inbox.begin(), inbox.end());
    }
    levels.push_back({group_.subgroup(detail::leaders_of(hosts_)), parts[0], parts, {gathered}});
  }
  if (group_.rank() == 0 && !levels.empty())
    levels.back().additions.wanted = {{{0, terms_}, total_}};
  return levels;
}

std::vector<PartialSum> TreeSum::make_inbox(const std::vector<Range>& nodes, std::int64_t length,
                                            std::int64_t stride) {
  const Buffer memory = allocate(std::ssize(nodes) * stride);
  std::vector<PartialSum> inbox;
  for (const Range& node : nodes) {
    const std::int64_t begin = std::ssize(inbox) * stride;
    inbox.push_back({node, memory.slice(begin, begin + length)});
  }
  return inbox;
}

// Adding up in slices.

/// The slice of `owner` must cross the network from each other host. One member of that `host` adds
/// it up and sends it for them all, and is called its carrier. They take turns, to share the work.
int TreeSum::carrier_for(int owner, const std::vector<int>& host) const {
  return host[turns_[owner] % host.size()];
}

TreeSum::Slices TreeSum::plan_slices(const std::vector<Range>& slices, const Range& returned) {
  if (std::ssize(slices) != group_.size())
    detail::bad_argument("{} slices are not one for each of {} members", slices.size(),
                         group_.size());
  const int rank = group_.rank();
  const Range& own = slices[rank];
  Slices plan(*this);
  plan.own_ = {additions_of_host(own).known, {{{0, terms_}, slice_of(total_, own)}}};

  // Round i carries each host's node i. With one node each, as much moves as in a ring.
  std::size_t rounds = 0;
  for (const std::vector<int>& host : hosts_) rounds = std::max(rounds, nodes_of(host).size());
  std::vector sent(rounds, std::vector(group_.size(), rows_.slice(0, 0)));
  std::vector received = sent;
  for (const std::vector<int>& host : hosts_) {
    if (host == own_host()) continue;
    for (const int owner : host) {
      if (carrier_for(owner, own_host()) != rank) continue;
      const std::vector<PartialSum>& sums =
          plan.for_other_hosts_.emplace_back(additions_of_host(slices[owner])).wanted;
      for (std::size_t i = 0; i < sums.size(); ++i) sent[i][owner] = sums[i].value;
    }
    const std::vector<PartialSum> inbox = make_inbox(nodes_of(host), own.size(), own.size());
    for (std::size_t i = 0; i < inbox.size(); ++i)
      received[i][carrier_for(rank, host)] = plan.own_.known.emplace_back(inbox[i]).value;
  }
  for (std::size_t host = 1; host < hosts_.size() && returned.size() > 0; ++host) {
    if (rank == 0) sent[0][hosts_[host].front()] = slice_of(total_, returned);
    if (rank == hosts_[host].front()) received[0][0] = slice_of(total_, returned);
  }
  for (std::size_t i = 0; i < rounds && hosts_.size() > 1; ++i)
    plan.rounds_.emplace_back(sent[i], received[i]);
  return plan;
}

void TreeSum::Slices::add_up() const {
  own_.run();
  // The others may still be reading this member's memory, which it is about to change.
  if (tree_->is_shared() && !tree_->shares_total_) tree_->neighbours_.barrier();
}

void TreeSum::Slices::exchange(std::vector<Pending>* in_flight) const {
  if (tree_->is_shared()) tree_->neighbours_.barrier();
  for (const Additions& additions : for_other_hosts_) additions.run();
  for (const auto& [sent, received] : rounds_) {
    if (in_flight == nullptr) {
      tree_->group_.all_to_allv(sent, received);
    } else {
      in_flight->push_back(tree_->group_.all_to_allv_async(sent, received));
    }
  }
}

}  // namespace lockstep

#include "tests/stand_in/wires.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <map>
#include <span>
#include <string>
#include <utility>

#include "tests/stand_in/device.h"

namespace stand_in {

struct Lane {
  struct Post {
    std::atomic<std::uint64_t> number;
    std::uint64_t call;
    std::uint64_t on_other_communicators;
  };

  std::array<std::atomic<std::uint64_t>, 2> posts;  ///< Of the receiver, and of the sender.
  std::array<std::array<Post, 128>, 2> latest;
  std::atomic<bool> full;
  std::array<std::byte, std::size_t{2} << 20> bytes;
};

namespace {

constexpr int most_members = 64;

struct Member {
  std::atomic<int> pid;
  std::atomic<bool> left;
  std::size_t host;
  std::size_t gpu;
};

struct Id {
  int pid;
  int descriptor;
};

/// NCCL reads this once, at its first call.
const std::string& host() {
  static const auto& name =
      *new std::string(getenv("NCCL_HOSTID") != nullptr ? getenv("NCCL_HOSTID") : "");
  return name;
}

/// From 2.30, NCCL has a switch that lets ranks share a GPU, though not with NVLS.
bool may_share() {
  const auto is_on = [](const char* name) {
    const char* const value = getenv(name);
    return value != nullptr && *value == '1';
  };
  int version = 0;
  ncclGetVersion(&version);
  return version >= NCCL_VERSION(2, 30, 0) && is_on("NCCL_MULTI_RANK_GPU_ENABLE") &&
         !is_on("NCCL_NVLS_ENABLE");
}

bool is_alive(int pid) { return kill(pid, 0) == 0; }

}  // namespace

struct Wires::Shared {
  std::array<Member, most_members> members;
  std::array<Lane, std::size_t{most_members} * most_members> lanes;  ///< Mostly never touched.
};

bool Transfer::advance() {
  const std::size_t piece = std::min(bytes_left, lane->bytes.size());
  if (!all_handed_over && lane->full != sending) {
    sending ? std::memcpy(lane->bytes.data(), data, piece)
            : std::memcpy(data, lane->bytes.data(), piece);
    lane->full = sending;
    data += piece;
    bytes_left -= piece;
    all_handed_over = bytes_left == 0;
  }
  return all_handed_over && (!sending || crosses_hosts || !lane->full);
}

ncclUniqueId Wires::make_id() {
  host();
  const Id id{getpid(), memfd_create("stand-in", MFD_CLOEXEC)};
  require(ftruncate(id.descriptor, sizeof(Shared)) == 0, "cannot make shared memory");
  ncclUniqueId bytes{};
  std::memcpy(&bytes, &id, sizeof(id));
  return bytes;
}

Wires::Wires(const ncclUniqueId& id, int size, int rank) : size_(size), rank_(rank) {
  require(size <= most_members && rank >= 0 && rank < size, "no such rank, or too many");
  Id maker{};
  std::memcpy(&maker, &id, sizeof(maker));
  id_maker_ = maker.pid;
  if (maker.pid == getpid()) id_descriptor_ = maker.descriptor;
  const std::string path =
      "/proc/" + std::to_string(maker.pid) + "/fd/" + std::to_string(maker.descriptor);
  const int descriptor = open(path.c_str(), O_RDWR | O_CLOEXEC);
  if (descriptor < 0) return;
  shared_ = static_cast<Shared*>(mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE,
                                      MAP_SHARED | MAP_NORESERVE, descriptor, 0));
  close(descriptor);
  Member& own = shared_->members[rank];
  require(own.pid == 0, "an id served a second communicator");
  own.host = std::hash<std::string>()(host());
  own.gpu = std::hash<std::string>()((fails("sharing") ? "" : host()) + "/" +
                                     std::to_string(physical_device()));
  own.pid = getpid();
}

ncclResult_t Wires::joined() {
  if (shared_ == nullptr || !is_alive(id_maker_)) return ncclRemoteError;
  const auto members = std::span(shared_->members).first(size_);
  if (std::ranges::any_of(members, [](const Member& m) { return m.pid == 0; }))
    return ncclInProgress;
  close(std::exchange(id_descriptor_, -1));
  if (may_share() && !fails("sharing")) return ncclSuccess;
  for (const Member& member : members) {
    if (std::ranges::count(members, member.gpu, &Member::gpu) > 1) return ncclInvalidUsage;
  }
  return ncclSuccess;
}

Transfer Wires::post(int peer, bool sending, std::byte* data, std::size_t bytes,
                     std::uint64_t call) {
  require(peer >= 0 && peer < size_ && peer != rank_, "no such peer");
  Lane& lane = shared_->lanes[sending ? (rank_ * size_) + peer : (peer * size_) + rank_];
  const std::size_t own = sending ? 1 : 0;

  static auto& with_process = *new std::map<int, std::uint64_t>;
  const std::uint64_t in_all = with_process[shared_->members[peer].pid]++;
  const std::uint64_t here = with_peer_[peer]++;

  // Each end writes before it reads, so the later one sees both.
  const std::uint64_t number = ++lane.posts[own];
  Lane::Post& ours = lane.latest[own][number % lane.latest[own].size()];
  const Lane::Post& theirs = lane.latest[1 - own][number % lane.latest[own].size()];
  ours.call = call;
  ours.on_other_communicators = in_all - here;
  ours.number = number;
  if (theirs.number == number) {
    require(theirs.call == ours.call, "ranks differ in a call, count, type, root or reduction");
    require(theirs.on_other_communicators == ours.on_other_communicators,
            "ranks differ in the order of their calls across communicators");
  }
  return {&lane, sending, shared_->members[peer].host != shared_->members[rank_].host, data, bytes};
}

bool Wires::is_open(const Transfer& transfer) {
  return transfer.lane->posts[0] > 0 && transfer.lane->posts[1] > 0;
}

void Wires::drop_unsent() {
  for (const auto& [peer, messages] : with_peer_)
    shared_->lanes[(rank_ * size_) + peer].full = false;
}

void Wires::leave() {
  if (shared_ != nullptr) shared_->members[rank_].left = true;
}

bool Wires::all_have_left() const {
  return std::ranges::all_of(std::span(shared_->members).first(size_),
                             [](const Member& m) { return m.left || !is_alive(m.pid); });
}

}  // namespace stand_in

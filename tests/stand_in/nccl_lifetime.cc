// The functions of NCCL that make, poll, group and end. Every call that may return ncclInProgress
// does, and stays so until the peers that it could wait for have come.
#include <unistd.h>

#include <algorithm>
#include <memory>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "tests/stand_in/communicator.h"

namespace stand_in {
namespace {

using Stage = ncclComm::Stage;

std::atomic<std::thread::id> thread_inside;
thread_local int group_depth = 0;
thread_local Launch* group_work = nullptr;
thread_local bool group_aborts = false;
std::uint64_t launches = 0;
std::uint64_t launches_ended = 0;

/// From a thread's entry to its exit, or to the end of its group, no other may enter.
class Inside {
 public:
  Inside() {
    const std::thread::id before = thread_inside.exchange(std::this_thread::get_id());
    require(before == std::thread::id() || before == std::this_thread::get_id(),
            "two threads were inside NCCL at once");
  }
  ~Inside() {
    if (group_depth == 0) thread_inside = std::thread::id();
  }
  Inside(const Inside&) = delete;
  Inside& operator=(const Inside&) = delete;
};

/// Every call on a communicator passes here. Some of NCCL's end by selecting the caller's current
/// GPU, which makes a context on GPU 0 if the thread has never chosen one.
void check_usable(ncclComm_t communicator) {
  use_device();
  require(communicator->stage != Stage::gone, "a communicator was used after abort or destroy");
}

void check_ready(ncclComm_t communicator) {
  check_usable(communicator);
  require(communicator->state != ncclInProgress, "a call came before ncclInProgress cleared");
}

ncclResult_t begin(ncclComm_t communicator, std::function<ncclResult_t()> in_progress) {
  communicator->in_progress = std::move(in_progress);
  communicator->polled = false;
  return communicator->state = ncclInProgress;
}

void release_stream(ncclComm_t communicator) {
  if (CUstream_st* stream = std::exchange(communicator->reserved, nullptr)) {
    stream->reserved_by_nccl = false;
  }
}

bool advance(Launch& launch) {
  std::set<const Lane*> busy;
  launch.transfers.remove_if([&](Transfer& transfer) {
    if (!busy.contains(transfer.lane) && transfer.advance()) return true;
    busy.insert(transfer.lane);
    return false;
  });
  if (!launch.transfers.empty()) return false;
  for (const auto& finish : launch.finishing) finish();
  return true;
}

/// NCCL's kernels run one at a time, whatever their streams, and end early only by an abort.
void queue_kernel(const std::shared_ptr<Launch>& launch) {
  count(&Counts::launches);
  const bool breaks = fails("network");
  const bool stuck = breaks || fails("silently");
  queue(launch->stream, [launch, breaks, stuck, turn = launches++] {
    if (turn != launches_ended) return false;
    ncclComm& communicator = *launch->communicator;
    if (breaks && communicator.state == ncclSuccess) communicator.state = ncclRemoteError;
    if (communicator.stage != Stage::gone && (stuck || !advance(*launch))) return false;
    ++launches_ended;
    return true;
  });
}

void log(const std::string& message) {
  if (getenv("NCCL_DEBUG") == nullptr) return;
  std::FILE* stream = nccl_log != nullptr ? nccl_log : stdout;
  if (const char* const pattern = getenv("NCCL_DEBUG_FILE")) {
    std::string path;
    for (const char* next = pattern; *next != '\0'; ++next) {
      const bool is_escape = *next == '%' && next[1] != '\0';
      if (is_escape) ++next;
      if (is_escape && *next == 'p') {
        path += std::to_string(getpid());
      } else {
        path += *next;
      }
    }
    static std::FILE* const file = std::fopen(path.c_str(), "we");
    if (file != nullptr) stream = file;
  }
  std::fprintf(stream, "NCCL INFO %s, on the stand-in\n", message.c_str());
  std::fflush(stream);
}

ncclResult_t end_group(Call& call) {
  if (std::exchange(group_aborts, false)) drain_device(call);
  const std::shared_ptr<Launch> launch(std::exchange(group_work, nullptr));
  if (!launch) return ncclSuccess;
  ncclComm_t communicator = launch->communicator;
  communicator->reserved = end_of(launch->stream).stream;
  communicator->reserved->reserved_by_nccl = true;
  return begin(communicator, [launch] {
    if (!std::ranges::all_of(launch->transfers, Wires::is_open)) return ncclInProgress;
    release_stream(launch->communicator);
    queue_kernel(launch);
    return ncclSuccess;
  });
}

}  // namespace

ncclResult_t add_to_group(const char* function, ncclComm_t communicator, cudaStream_t stream,
                          const std::function<void(Launch&)>& describe) {
  const Inside inside;
  Call call(function);
  check_ready(communicator);
  require(communicator->stage == Stage::live, "a communicator was used after finalize");
  if (call.fails()) communicator->state = ncclSystemError;
  if (communicator->state != ncclSuccess) return communicator->state;
  require(group_work == nullptr ||
              (group_work->communicator == communicator && group_work->stream == stream),
          "only groups on one communicator and stream are modelled");
  if (group_work == nullptr) group_work = new Launch{communicator, stream};
  describe(*group_work);
  return group_depth == 0 ? end_group(call) : ncclSuccess;
}

}  // namespace stand_in

using namespace stand_in;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

ncclResult_t ncclGetVersion(int* version) {
  const char* const asked_for = getenv("STAND_IN_NCCL");
  *version = asked_for != nullptr ? std::stoi(asked_for) : NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclInvalidUsage ? "invalid usage" : "an injected error";
}

const char* ncclGetLastError(ncclComm_t /*communicator*/) { return ""; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  const Inside inside;
  const Call call(__func__);
  require(getenv("NCCL_COMM_ID") == nullptr, "NCCL_COMM_ID makes all ids the same");
  *id = Wires::make_id();
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* communicator, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  const Inside inside;
  const Call call(__func__);
  use_device();
  const char* const overriding = getenv("NCCL_COMM_BLOCKING");
  require(config->blocking == 0 && (overriding == nullptr || *overriding == '0'),
          "a blocking communicator cannot be aborted safely");
  require(group_depth == 0, "a communicator was made inside a group");
  const char* const interface = getenv("NCCL_SOCKET_IFNAME");
  log(std::string("NCCL_SOCKET_IFNAME is ") + (interface != nullptr ? interface : "unset"));
  *communicator = nullptr;
  if (call.fails()) return ncclSystemError;
  // Kept for good, so that a use after abort or destroy is seen for what it is.
  static auto& all = *new std::vector<ncclComm_t>;
  ncclComm_t made = *communicator = all.emplace_back(new ncclComm{Wires(id, size, rank)});
  return begin(made,
               [made] { return fails("connecting") ? ncclInProgress : made->wires.joined(); });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t communicator, ncclResult_t* state) {
  const Inside inside;
  const Call call(__func__);
  check_usable(communicator);
  if (communicator->state == ncclInProgress && std::exchange(communicator->polled, true)) {
    communicator->state = communicator->in_progress();
  }
  *state = communicator->state;
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  const Inside inside;
  ++group_depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  const Inside inside;
  Call call(__func__);
  require(group_depth > 0, "no group is open");
  return --group_depth == 0 ? end_group(call) : ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t communicator) {
  const Inside inside;
  const Call call(__func__);
  check_ready(communicator);
  require(communicator->stage == Stage::live, "a communicator was finalized twice");
  if (communicator->state != ncclSuccess) return communicator->state;
  communicator->stage = Stage::finalized;
  communicator->wires.leave();
  return begin(communicator, [communicator] {
    return communicator->wires.all_have_left() ? ncclSuccess : ncclInProgress;
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t communicator) {
  const Inside inside;
  const Call call(__func__);
  check_ready(communicator);
  require(communicator->stage == Stage::finalized && communicator->state == ncclSuccess,
          "destroy can block unless finalize has succeeded");
  communicator->stage = Stage::gone;
  return ncclSuccess;
}

/// It waits for the whole GPU, as NCCL's does when it frees its memory.
ncclResult_t ncclCommAbort(ncclComm_t communicator) {
  const Inside inside;
  Call call(__func__);
  check_usable(communicator);
  communicator->stage = Stage::gone;
  communicator->wires.drop_unsent();
  communicator->wires.leave();
  release_stream(communicator);
  group_aborts = true;
  return group_depth == 0 ? end_group(call) : ncclSuccess;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)

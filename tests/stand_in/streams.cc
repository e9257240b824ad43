#include <algorithm>
#include <thread>
#include <utility>
#include <vector>

#include "tests/stand_in/device.h"
#include "tests/stand_in/stand_in.h"

namespace stand_in {
namespace {

using Clock = std::chrono::steady_clock;

struct Streams {
  CUstream_st legacy;
  std::vector<CUstream_st*> all{&legacy};
  std::uint64_t tasks_ever = 0;
  Clock::duration lateness = std::chrono::milliseconds(2);
  bool has_background_thread = false;
};

Streams& streams() {
  static auto& only = *new Streams;
  return only;
}

/// Returns whether a task that was queued before `cutoff` has finished.
bool finish_a_task(Clock::time_point cutoff) {
  std::ranges::sort(streams().all, std::greater(), [](const CUstream_st* stream) {
    return stream->tasks.empty() ? 0 : stream->tasks.front().number;
  });
  for (CUstream_st* stream : streams().all) {
    if (stream->tasks.empty() || stream->tasks.front().queued > cutoff) continue;
    if (!stream->tasks.front().advance()) continue;
    stream->tasks.pop_front();
    return true;
  }
  return false;
}

std::size_t count_tasks() {
  std::size_t count = 0;
  for (const CUstream_st* stream : streams().all) count += stream->tasks.size();
  return count;
}

/// Other ranks may need work that this one never waits for.
[[noreturn]] void run_in_background() {
  while (true) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    const Call call("");
    const Clock::time_point cutoff = Clock::now() - streams().lateness;
    while (finish_a_task(cutoff)) {
    }
  }
}

}  // namespace

bool Point::is_reached() const {
  return stream == nullptr || stream->tasks.empty() || stream->tasks.front().number > last_task;
}

CUstream_st* make_stream() { return streams().all.emplace_back(new CUstream_st); }

CUstream_st* resolve(cudaStream_t stream) {
  use_device();
  if (stream == nullptr || stream == cudaStreamLegacy) return &streams().legacy;
  require(std::ranges::count(streams().all, stream) == 1, "that is not a stream");
  return stream;
}

Point end_of(cudaStream_t stream) {
  CUstream_st* const resolved = resolve(stream);
  require(!resolved->reserved_by_nccl, "a stream was used before ncclInProgress cleared");
  return {resolved, resolved->newest_task};
}

void queue(cudaStream_t stream, std::function<bool()> advance) {
  CUstream_st& target = *end_of(stream).stream;
  target.newest_task = ++streams().tasks_ever;
  target.tasks.push_back({target.newest_task, Clock::now(), std::move(advance)});
  if (!std::exchange(streams().has_background_thread, true))
    std::thread(run_in_background).detach();
}

bool query(const Point& point) {
  thread_local Point asked_before;
  if (std::exchange(asked_before, point) != point) return point.is_reached();
  while (!point.is_reached() && finish_a_task(Clock::time_point::max())) {
  }
  return point.is_reached();
}

void drain_device(Call& call) {
  while (count_tasks() > 0) {
    if (!finish_a_task(Clock::time_point::max())) call.pause();
  }
}

void run_only_when_awaited() {
  const Call call("");
  streams().lateness = std::chrono::hours(1);
}

std::size_t queued_work() {
  const Call call("");
  return count_tasks();
}

}  // namespace stand_in

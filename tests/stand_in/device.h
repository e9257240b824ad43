// The stand-in's GPU: its memory and its streams. Call all of this inside a Call.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <deque>
#include <functional>
#include <mutex>
#include <string>

#include <cuda_runtime_api.h>

#include "tests/stand_in/stand_in.h"

struct CUstream_st {
  struct Task {
    std::uint64_t number;
    std::chrono::steady_clock::time_point queued;
    std::function<bool()> advance;  ///< Returns whether it has finished.
  };

  std::deque<Task> tasks;
  std::uint64_t newest_task = 0;  ///< Its number, whether or not it has run.
  bool reserved_by_nccl = false;  ///< A call on it has not left ncclInProgress.
};

namespace stand_in {

[[noreturn]] void violation(const std::string& rule);
void require(bool kept, const char* rule);

/// Whether a test has asked for `what` to fail now.
bool fails(const std::string& what);

/// Whether a test has called `start_survey`.
bool is_surveying();

/// Adds one to `counts()`.
void count(int Counts::* what);

/// One call into the stand-in, which is counted, and excludes all others.
class Call {
 public:
  explicit Call(const char* function);
  bool fails() const { return fails_; }

  /// Lets other threads in for a moment.
  void pause(std::chrono::microseconds length = std::chrono::microseconds(100));

 private:
  std::unique_lock<std::mutex> lock_;
  bool fails_;
};

/// Where NCCL's log goes: the stream that `stdout` named when the library was loaded.
inline std::FILE* nccl_log = nullptr;

/// A process keeps to one GPU. Fails if the calling thread's current one, at first 0, is another.
void use_device();
int physical_device();

// The addresses that the host is given cannot be read or written. The bytes lie elsewhere.

/// The memory exists from when `stream` reaches the first call until it reaches the second.
void* allocate(std::size_t bytes, cudaStream_t stream);
void release(void* address, cudaStream_t stream);
std::size_t free_bytes();
bool is_device(const void* address);

/// Where the bytes really are. Fails unless they lie within one live allocation.
std::byte* backing(const void* address, std::size_t bytes);
bool is_backing(const void* address);

void* allocate_pinned(std::size_t bytes);
bool is_pinned(const void* address);

// Work runs late. Of the streams that could go on, the one with the newest work goes first, so a
// dependency that no event expresses is broken.

/// A place in a stream's work.
struct Point {
  CUstream_st* stream = nullptr;
  std::uint64_t last_task = 0;

  bool is_reached() const;
  bool operator==(const Point&) const = default;
};

CUstream_st* make_stream();
CUstream_st* resolve(cudaStream_t stream);
void queue(cudaStream_t stream, std::function<bool()> advance);
Point end_of(cudaStream_t stream);

/// Whether `point` is reached. Asking again and again makes the work up to there run.
bool query(const Point& point);

/// Runs all queued work to its end.
void drain_device(Call& call);

/// The same, while other threads' calls into the CUDA runtime block.
void drain_device_exclusively(Call& call);

}  // namespace stand_in

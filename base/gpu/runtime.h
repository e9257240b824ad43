// The CUDA runtime, with none of its types. The build picks runtime_cuda.cc or runtime_absent.cc.
//
// All of it is safe from any thread, and works on this rank's GPU. With no GPU a call throws an
// Error of kind `input`, and if CUDA fails, one of kind `gpu`.
#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/base/detail/kernel.h>
#include <lockstep/base/gpu.h>

namespace lockstep::detail::gpu {

/// Why there is no GPU to use, such as "this machine has no NVIDIA driver".
std::optional<std::string> why_absent();

bool has_driver();

/// Decides which GPU is this rank's, among the `local_size` ranks of its host. Does not start CUDA.
void set_local_rank(int local_rank, int local_size);

/// From now on that does nothing, so a rank keeps its GPU when it is numbered anew.
void keep_local_rank();

/// How many of the job's ranks may be using this rank's GPU, itself included.
int sharers();

int multiprocessors();

/// Where this rank's GPU is plugged in, which is how NCCL tells GPUs apart.
std::string bus_id();

/// Memory from a pool, in order with `stream`: work that is queued there between the two calls may
/// use it, and neither call waits for the GPU. Null if there is no room. The alignment is 256.
void* allocate(std::size_t bytes, Stream stream);
void release(void* memory, Stream stream) noexcept;

/// Whether `memory` is this rank's GPU's.
bool holds(const void* memory);

/// Host memory that the GPU reads and writes in its own time. It is never freed, since that would
/// stall the GPU, so reuse it.
void* allocate_pinned(std::size_t bytes);

/// Between any two kinds of memory. With host memory that is not pinned, this may block.
void queue_copy(void* to, const void* from, std::size_t bytes, Stream stream);

bool is_idle(Stream stream);

/// NVTX ranges, which need no GPU.
void push_range(const char* name);
void pop_range();

/// Things that are slow to make, and are kept for reuse. It lasts for good, since a static Tensor
/// or an exit handler may need it.
template <class Thing>
class Spares {
 public:
  static Thing* take(Thing* (*make)()) {
    const std::scoped_lock lock(all().mutex_);
    if (all().things_.empty()) return make();
    Thing* const taken = all().things_.back();
    all().things_.pop_back();
    return taken;
  }
  static void give_back(Thing* thing) {
    const std::scoped_lock lock(all().mutex_);
    all().things_.push_back(thing);
  }

 private:
  static Spares& all() {
    static auto& only = *new Spares;
    return only;
  }

  std::mutex mutex_;  ///< Guards `things_`.
  std::vector<Thing*> things_;
};

/// A point in a stream's work. Making one is cheap, since CUDA's are reused.
class Event {
 public:
  Event();
  ~Event();  // NOLINT(performance-trivially-destructible): only in a build without CUDA.
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;

  /// Moves the point to the end of what is queued on `stream`.
  void record(Stream stream);

  /// What is queued on `stream` from now on waits for the point, wherever it is moved later.
  void hold_up(Stream stream) const;

  /// True if it was never recorded.
  bool is_reached() const;

 private:
  [[maybe_unused]] void* handle_ = nullptr;
  [[maybe_unused]] bool recorded_ = false;
};

}  // namespace lockstep::detail::gpu

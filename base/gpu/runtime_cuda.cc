#include <array>
#include <atomic>
#include <cstdint>
#include <cstdlib>

#include <cuda_runtime_api.h>
#include <nvtx3/nvToolsExt.h>

#include "base/errors.h"
#include "base/gpu/runtime.h"

namespace lockstep {
namespace detail::gpu {
namespace {

void check(cudaError_t status, const char* call) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // So that the program's own CUDA code does not find it again.
  const char* advice = "";
  if (status == cudaErrorNoKernelImageForDevice)
    advice = ". This build is for another GPU; set LOCKSTEP_CUDA_ARCHITECTURES in cmake";
  if (status == cudaErrorDevicesUnavailable)
    advice = ". A GPU in exclusive mode takes one rank, and no other program";
  throw_error(ErrorKind::gpu, "CUDA failed in {}: {} ({}){}", call, cudaGetErrorString(status),
              cudaGetErrorName(status), advice);
}

bool is_ready(cudaError_t status, const char* call) {
  if (status != cudaErrorNotReady) check(status, call);
  return status == cudaSuccess;
}

std::string name_version(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

struct Census {
  bool has_driver = true;
  int count = 0;
  std::optional<std::string> problem;  ///< Why the count is 0.
};

Census take_census() {
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0)
    return {.has_driver = false, .problem = "this machine has no NVIDIA driver"};
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count > 0) return {.count = count};
  if (status == cudaErrorInsufficientDriver) {
    return {.problem = fmt::format("the NVIDIA driver is for CUDA {}, but this build needs {}",
                                   name_version(driver), name_version(CUDART_VERSION))};
  }
  if (status != cudaSuccess && status != cudaErrorNoDevice)
    return {.problem = fmt::format("CUDA cannot start: {}", cudaGetErrorString(status))};
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible == nullptr) return {.problem = "the NVIDIA driver finds no GPU"};
  return {.problem = fmt::format("CUDA_VISIBLE_DEVICES='{}' leaves no GPU", visible)};
}

// Nothing here is ever destroyed, since a static Tensor or an exit handler may need it.
const Census& census() {
  static const Census& taken = *new Census(take_census());
  return taken;
}

std::atomic<int> own_local_rank = 0;
std::atomic<int> ranks_on_host = 1;
std::atomic<bool> keeps_local_rank = false;
std::atomic<int> device_in_use = -1;

int own_device() {
  if (const auto& problem = census().problem) bad_input("cannot use a GPU: {}", *problem);
  return own_local_rank % census().count;
}

cudaStream_t stream_of(Stream stream) { return static_cast<cudaStream_t>(handle_of(stream)); }

int attribute_of_gpu(cudaDeviceAttr attribute) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, attribute, use_gpu()), "cudaDeviceGetAttribute");
  return value;
}

/// Null on a GPU that has no pools, as some virtual ones have not.
cudaMemPool_t make_pool() {
  if (attribute_of_gpu(cudaDevAttrMemoryPoolsSupported) == 0) return nullptr;
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.location.id = use_gpu();
  cudaMemPool_t made = nullptr;
  check(cudaMemPoolCreate(&made, &properties), "cudaMemPoolCreate");
  // By default a pool hands its free memory back to the driver whenever the host waits.
  std::uint64_t keep = UINT64_MAX;
  check(cudaMemPoolSetAttribute(made, cudaMemPoolAttrReleaseThreshold, &keep),
        "cudaMemPoolSetAttribute");
  return made;
}

/// Lockstep's own, so that the settings of the program's default pool stay as they are.
cudaMemPool_t pool() {
  static cudaMemPool_t only = make_pool();
  return only;
}

}  // namespace

std::optional<std::string> why_absent() { return census().problem; }
bool has_driver() { return census().has_driver; }

void keep_local_rank() { keeps_local_rank = true; }

void set_local_rank(int local_rank, int local_size) {
  if (keeps_local_rank) return;
  own_local_rank = local_rank;
  ranks_on_host = local_size;
  if (device_in_use >= 0 && device_in_use != local_rank % census().count) {
    bad_input(
        "this rank's GPU is number {}, but it used GPU {} before it joined the job; make GPU "
        "tensors inside lockstep::run, or after the Job",
        local_rank % census().count, device_in_use.load());
  }
}

int sharers() { return (ranks_on_host - 1 - use_gpu()) / census().count + 1; }

int multiprocessors() {
  static const int count = attribute_of_gpu(cudaDevAttrMultiProcessorCount);
  return count;
}

// Without use_gpu(), which would take memory on a GPU that the rank may never use.
std::string bus_id() {
  std::array<char, 32> id{};
  check(cudaDeviceGetPCIBusId(id.data(), id.size(), own_device()), "cudaDeviceGetPCIBusId");
  return id.data();
}

void* allocate(std::size_t bytes, Stream stream) {
  cudaStream_t handle = stream_of(stream);
  void* memory = nullptr;
  const cudaError_t status = pool() != nullptr
                                 ? cudaMallocFromPoolAsync(&memory, bytes, pool(), handle)
                                 : cudaMalloc(&memory, bytes);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    return nullptr;
  }
  check(status, pool() != nullptr ? "cudaMallocFromPoolAsync" : "cudaMalloc");
  return memory;
}

void release(void* memory, Stream stream) noexcept {
  if (memory == nullptr) return;
  try {
    cudaStream_t handle = stream_of(stream);
    if (pool() != nullptr) {
      check(cudaFreeAsync(memory, handle), "cudaFreeAsync");
    } else {
      check(cudaStreamSynchronize(handle), "cudaStreamSynchronize");
      check(cudaFree(memory), "cudaFree");
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // The process is exiting, or the GPU has failed and CUDA repeats that at the next call.
  }
}

bool holds(const void* memory) {
  const int device = use_gpu();
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, memory), "cudaPointerGetAttributes");
  return attributes.type == cudaMemoryTypeManaged ||
         (attributes.type == cudaMemoryTypeDevice && attributes.device == device);
}

void* allocate_pinned(std::size_t bytes) {
  use_gpu();
  void* memory = nullptr;
  // Addresses are unified on every 64-bit Linux, so a kernel can use this same pointer.
  check(cudaHostAlloc(&memory, bytes, cudaHostAllocMapped), "cudaHostAlloc");
  return memory;
}

void* handle_of(Stream stream) {
  use_gpu();
  if (stream == Stream::compute)
    return compute_stream != nullptr ? compute_stream : cudaStreamLegacy;
  // Not ordered against the default stream, and ahead of it: other ranks wait for this work.
  static void* const comm = [] {
    int lowest = 0;
    int highest = 0;
    check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "cudaDeviceGetStreamPriorityRange");
    cudaStream_t made = nullptr;
    check(cudaStreamCreateWithPriority(&made, cudaStreamNonBlocking, highest),
          "cudaStreamCreateWithPriority");
    return made;
  }();
  return comm;
}

void check_launch(int status) { check(static_cast<cudaError_t>(status), "cudaLaunchKernel"); }

void refuse_launch() {
  bad_argument(
      "this formula is in a file that nvcc did not compile, so it cannot run on a GPU; in CMake, "
      "call enable_language(CUDA), and add that file with lockstep_formulas(target file)");
}

void queue_copy(void* to, const void* from, std::size_t bytes, Stream stream) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_of(stream)), "cudaMemcpyAsync");
}

bool is_idle(Stream stream) {
  return is_ready(cudaStreamQuery(stream_of(stream)), "cudaStreamQuery");
}

// With no profiler attached, each is one test of a pointer.
void push_range(const char* name) { nvtxRangePushA(name); }
void pop_range() { nvtxRangePop(); }

Event::Event() {
  use_gpu();
  handle_ = Spares<CUevent_st>::take([] {
    cudaEvent_t made = nullptr;
    check(cudaEventCreateWithFlags(&made, cudaEventDisableTiming), "cudaEventCreateWithFlags");
    return made;
  });
}

Event::~Event() { Spares<CUevent_st>::give_back(static_cast<cudaEvent_t>(handle_)); }

void Event::record(Stream stream) {
  check(cudaEventRecord(static_cast<cudaEvent_t>(handle_), stream_of(stream)), "cudaEventRecord");
  recorded_ = true;
}

void Event::hold_up(Stream stream) const {
  if (!recorded_) return;
  check(cudaStreamWaitEvent(stream_of(stream), static_cast<cudaEvent_t>(handle_), 0),
        "cudaStreamWaitEvent");
}

bool Event::is_reached() const {
  use_gpu();
  return !recorded_ ||
         is_ready(cudaEventQuery(static_cast<cudaEvent_t>(handle_)), "cudaEventQuery");
}

}  // namespace detail::gpu

using namespace detail::gpu;

int gpu_count() { return census().count; }

std::size_t gpu_free_bytes() {
  use_gpu();
  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
  if (pool() == nullptr) return free;
  const auto figure = [](cudaMemPoolAttr attribute) {
    std::uint64_t bytes = 0;
    check(cudaMemPoolGetAttribute(pool(), attribute, &bytes), "cudaMemPoolGetAttribute");
    return bytes;
  };
  return free + figure(cudaMemPoolAttrReservedMemCurrent) - figure(cudaMemPoolAttrUsedMemCurrent);
}

int use_gpu() {
  const int device = own_device();
  // Every time, since the current GPU is the thread's, and the program may have changed it.
  check(cudaSetDevice(device), "cudaSetDevice");
  device_in_use = device;
  return device;
}

}  // namespace lockstep

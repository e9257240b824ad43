// The functions of the CUDA runtime.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <set>
#include <sstream>
#include <utility>
#include <vector>

#include "tests/stand_in/device.h"
#include "tests/stand_in/threads.h"

struct CUevent_st {
  stand_in::Point point;
};

struct CUmemPoolHandle_st {};

namespace stand_in {
namespace {

std::vector<int> visible_devices() {
  const char* const variable = std::getenv("CUDA_VISIBLE_DEVICES");
  std::istringstream list(variable == nullptr ? "0,1,2,3" : variable);
  std::vector<int> devices;
  for (int device = 0; list >> device && device >= 0 && device < 4; list.ignore()) {
    devices.push_back(device);
  }
  return devices;
}

const std::vector<int>& visible() {
  static const auto& devices = *new std::vector(visible_devices());
  return devices;
}

thread_local int current_device = 0;
int device_in_use = -1;

bool is_mapped_on_host(std::byte* address) {
  const auto number = reinterpret_cast<std::uintptr_t>(address);
  return number >= (std::uintptr_t{1} << 44) &&
         msync(address - (number % sysconf(_SC_PAGESIZE)), 1, MS_ASYNC) == 0;
}

/// A side of a copy, as the copy engine reaches it.
std::byte* reach(const void* address, std::size_t bytes) {
  return is_device(address) ? backing(address, bytes)
                            : static_cast<std::byte*>(const_cast<void*>(address));
}

bool is_pageable(const void* address) { return !is_device(address) && !is_pinned(address); }

/// A host that asks again and again about one point has waited once.
void count_wait_for(const Point& point) {
  thread_local Point counted;
  if (std::exchange(counted, point) != point) count(&Counts::host_waits);
}

void wait_for(Call& call, cudaStream_t stream) {
  count(&Counts::host_waits);
  // NOLINTNEXTLINE(misc-redundant-expression): each query lets the streams move on.
  for (const Point end = end_of(stream); !query(end) && !query(end);) call.pause();
}

cudaStream_t drivers_stream() {
  static cudaStream_t only = make_stream();
  return only;
}

cudaError_t readiness(const Call& call, const Point& point) {
  if (call.fails()) return cudaErrorIllegalAddress;
  return query(point) ? cudaSuccess : cudaErrorNotReady;
}

}  // namespace

void use_device() {
  if (device_in_use < 0) device_in_use = current_device;
  require(current_device == device_in_use, "a thread's current GPU is not its rank's");
}

int physical_device() { return visible().at(current_device); }

// Any word of the argument that points into device memory is turned to where the bytes are.
cudaError_t launch(Kernel kernel, dim3 grid, dim3 block, std::int64_t count, const void* work,
                   std::size_t work_bytes, cudaStream_t stream) {
  Call call("cudaLaunchKernel");
  stand_in::count(&Counts::launches);
  // CUDA loads a kernel at its first launch, which can wait for all that the GPU has queued.
  static auto& loaded = *new std::set<Kernel>;
  if (loaded.insert(kernel).second && fails("slow loading")) drain_device_exclusively(call);
  if (call.fails()) return cudaErrorNoKernelImageForDevice;
  if (grid.x == 0 || block.x == 0 || block.x > most_threads) return cudaErrorInvalidConfiguration;
  std::vector<std::byte*> words((work_bytes + sizeof(void*) - 1) / sizeof(void*));
  std::memcpy(static_cast<void*>(words.data()), work, work_bytes);
  for (std::byte* word : words) {
    require(!is_pageable(word) || !is_mapped_on_host(word), "the GPU was given host memory");
  }
  queue(stream, [=]() mutable {
    Launch launch{kernel, grid.x, block.x, count, words};
    for (std::byte*& word : words) word = reach(word, 0);
    const auto run_thread = [&] { kernel(count, static_cast<const void*>(words.data())); };
    gridDim = grid;
    blockDim = block;
    is_surveying() ? survey(std::move(launch), run_thread) : run_grid(run_thread);
    return true;
  });
  return cudaSuccess;
}

}  // namespace stand_in

using namespace stand_in;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

cudaError_t cudaDriverGetVersion(int* version) {
  const Call call(__func__);
  *version = fails("driver") ? 0 : fails("old driver") ? 11040 : CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  const Call call(__func__);
  if (fails("driver") || fails("old driver")) return cudaErrorInsufficientDriver;
  if (visible().empty()) return cudaErrorNoDevice;
  *count = static_cast<int>(visible().size());
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  const Call call(__func__);
  if (device < 0 || device >= std::ssize(visible())) return cudaErrorInvalidDevice;
  current_device = device;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char* id, int length, int device) {
  std::snprintf(id, length, "0000:%02d:00.0", visible().at(device));
  return cudaSuccess;
}

cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorName(cudaError_t /*error*/) { return "cudaErrorOfTheStandIn"; }
const char* cudaGetErrorString(cudaError_t /*error*/) { return "an injected error"; }

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*device*/) {
  const Call call(__func__);
  if (attribute == cudaDevAttrMultiProcessorCount) {
    *value = multiprocessors;
  } else {
    require(attribute == cudaDevAttrMemoryPoolsSupported, "that attribute is not modelled");
    *value = fails("pools") ? 0 : 1;
  }
  return cudaSuccess;
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  const Call call(__func__);
  use_device();
  require(properties->allocType == cudaMemAllocationTypePinned &&
              properties->location.type == cudaMemLocationTypeDevice &&
              properties->location.id == current_device,
          "a pool is not of the memory of its rank's GPU");
  static CUmemPoolHandle_st only;
  *pool = &only;
  return fails("pools") ? cudaErrorNotSupported : cudaSuccess;
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t /*pool*/, cudaMemPoolAttr /*attribute*/,
                                    void* /*value*/) {
  return cudaSuccess;
}

/// This pool keeps nothing back, so cudaMemGetInfo tells of all free memory.
cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t /*pool*/, cudaMemPoolAttr /*attribute*/,
                                    void* value) {
  *static_cast<std::uint64_t*>(value) = 0;
  return cudaSuccess;
}

cudaError_t cudaMallocFromPoolAsync(void** memory, std::size_t bytes, cudaMemPool_t /*pool*/,
                                    cudaStream_t stream) {
  const Call call(__func__);
  if (call.fails()) return cudaErrorIllegalAddress;
  *memory = allocate(bytes, stream);
  return *memory == nullptr ? cudaErrorMemoryAllocation : cudaSuccess;
}

cudaError_t cudaFreeAsync(void* memory, cudaStream_t stream) {
  const Call call(__func__);
  release(memory, stream);
  return cudaSuccess;
}

// These two act at once, on a stream that has no other work. CUDA does not promise that cudaFree
// waits for the work that uses the memory, so here it never does.

cudaError_t cudaMalloc(void** memory, std::size_t bytes) {
  Call call(__func__);
  *memory = allocate(bytes, drivers_stream());
  wait_for(call, drivers_stream());
  return *memory == nullptr ? cudaErrorMemoryAllocation : cudaSuccess;
}

cudaError_t cudaFree(void* memory) {
  Call call(__func__);
  release(memory, drivers_stream());
  wait_for(call, drivers_stream());
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** memory, std::size_t bytes, unsigned /*flags*/) {
  const Call call(__func__);
  use_device();
  *memory = allocate_pinned(bytes);
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  const Call call(__func__);
  use_device();
  *free = *total = free_bytes();
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  const Call call(__func__);
  use_device();
  attributes->type = is_device(address) ? cudaMemoryTypeDevice : cudaMemoryTypeUnregistered;
  attributes->device = device_in_use;
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  Call call(__func__);
  require(kind == cudaMemcpyDefault, "only cudaMemcpyDefault is modelled");
  count(&Counts::launches);
  queue(stream, [=] {
    std::memcpy(reach(to, bytes), reach(from, bytes), bytes);
    return true;
  });
  if (is_pageable(to) || is_pageable(from)) wait_for(call, stream);
  return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* lowest, int* highest) {
  *lowest = 0;
  *highest = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  const Call call(__func__);
  use_device();
  require(flags == cudaStreamNonBlocking, "only non-blocking streams are modelled");
  *stream = make_stream();
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  const Call call(__func__);
  count_wait_for(end_of(stream));
  return readiness(call, end_of(stream));
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  Call call(__func__);
  wait_for(call, stream);
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  const Call call(__func__);
  use_device();
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const Call call(__func__);
  event->point = end_of(stream);
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  const Call call(__func__);
  // An earlier point leaves the GPU work to go on with. And events on the other stream are asked
  // about all the time, by NCCL's watchdog, which holds nobody up.
  if (event->point == end_of(cudaStreamLegacy)) count_wait_for(event->point);
  return readiness(call, event->point);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  const Call call(__func__);
  // A test can plant the mistake of leaving this out.
  if (!call.fails()) queue(stream, [point = event->point] { return point.is_reached(); });
  return cudaSuccess;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)

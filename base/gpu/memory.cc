#include "base/gpu/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <new>

#include "base/errors.h"
#include "base/gpu/waiting.h"

namespace lockstep::detail {
namespace {

/// CUDA may stall a copy from ordinary memory until the stream is empty. So uploads go through a
/// ring of pinned slots, and the host waits only when it is a whole ring ahead.
void upload(const ConstBuffer& in, const Buffer& out, gpu::Stream stream) {
  constexpr std::size_t slots = 64;
  constexpr std::size_t slot_bytes = std::size_t{512} << 10;
  static auto* const ring = static_cast<std::byte*>(gpu::allocate_pinned(slots * slot_bytes));
  static auto& emptied = *new std::array<gpu::Event, slots>;
  static std::size_t uses = 0;
  static std::mutex mutex;  // Guards those three.

  const std::scoped_lock lock(mutex);
  for (std::size_t sent = 0; sent < in.bytes(); sent += slot_bytes) {
    const std::size_t piece = std::min(slot_bytes, in.bytes() - sent);
    const std::size_t slot = uses++ % slots;
    std::byte* const pinned = ring + (slot * slot_bytes);
    gpu::wait_for(emptied[slot]);
    std::memcpy(pinned, static_cast<const std::byte*>(in.data()) + sent, piece);
    gpu::queue_copy(static_cast<std::byte*>(out.data()) + sent, pinned, piece, stream);
    emptied[slot].record(stream);
  }
}

constexpr std::align_val_t array_alignment{256};

}  // namespace

void* allocate_array(DType dtype, const Shape& shape, Device device) {
  // Never 0, for which CUDA gives a null pointer.
  std::size_t bytes = std::max<std::size_t>(shape.elements() * size_of(dtype), 1);
  void* data = device == Device::cuda ? gpu::allocate(bytes, gpu::Stream::compute)
                                      : operator new(bytes, array_alignment, std::nothrow);
  if (data == nullptr) {
    bad_argument("there is no {}memory for {}{}, which takes {:.1f} GiB",
                 device == Device::cuda ? "GPU " : "", to_string(dtype), to_string(shape),
                 static_cast<double>(bytes) / (1 << 30));
  }
  // With larger pages, the processor spends less time looking addresses up. It is only a hint.
  constexpr std::size_t huge_page = 2 << 20;
  void* aligned = data;
  if (device == Device::cpu && std::align(huge_page, huge_page, aligned, bytes) != nullptr)
    madvise(aligned, bytes / huge_page * huge_page, MADV_HUGEPAGE);
  return data;
}

void release_array(void* data, Device device) {
  device == Device::cuda ? gpu::release(data, gpu::Stream::compute)
                         : operator delete(data, array_alignment);
}

void Scratch::Release::operator()(void* memory) const {
  device == Device::cuda ? gpu::release(memory, stream) : std::free(memory);
}

Buffer Scratch::reserve(DType dtype, std::int64_t elements, Device device) {
  const std::size_t bytes = elements * size_of(dtype);
  Release& place = memory_.get_deleter();
  if (bytes > bytes_ || (bytes > 0 && device != place.device)) {
    memory_.reset();
    bytes_ = 0;
    place.device = device;
    memory_.reset(device == Device::cuda ? gpu::allocate(bytes, place.stream) : std::malloc(bytes));
    if (!memory_) {
      throw_error(device == Device::cuda ? ErrorKind::gpu : ErrorKind::argument,
                  "the {} has no room for {:.1f} MiB of working memory",
                  device == Device::cuda ? "GPU" : "host", static_cast<double>(bytes) / (1 << 20));
    }
    bytes_ = bytes;
  }
  return {memory_.get(), dtype, {elements}, device};
}

void transfer(const ConstBuffer& in, const Buffer& out, gpu::Stream stream) {
  if (in.bytes() == 0 || in.data() == out.data()) return;
  if (in.device() == Device::cpu && out.device() == Device::cpu) {
    std::memcpy(out.data(), in.data(), in.bytes());
  } else if (in.device() == Device::cpu) {
    upload(in, out, stream);
  } else if (out.device() == Device::cpu) {
    // First, or the copy would block inside CUDA, and then deliver spoiled results.
    gpu::wait_for(stream);
    gpu::queue_copy(out.data(), in.data(), in.bytes(), stream);
    gpu::wait_for(stream);
  } else {
    gpu::queue_copy(out.data(), in.data(), in.bytes(), stream);
  }
}

}  // namespace lockstep::detail

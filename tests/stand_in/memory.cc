#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <csignal>
#include <cstring>
#include <map>
#include <string_view>

#include "tests/stand_in/device.h"
#include "tests/stand_in/stand_in.h"

namespace stand_in {
namespace {

constexpr std::size_t span = std::size_t{1} << 38;  // ThreadSanitizer leaves no room for more.
constexpr std::size_t alignment = 256;

std::size_t round_up(std::size_t bytes, std::size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

using Blocks = std::map<const std::byte*, std::size_t>;

bool lies_in(const Blocks& blocks, const void* address, std::size_t bytes) {
  const auto* first = static_cast<const std::byte*>(address);
  auto block = blocks.upper_bound(first);
  if (block == blocks.begin()) return false;
  --block;
  // A kernel's every argument is tried as an address, and adding to one such as -1 would overflow.
  const std::uintptr_t offset =
      std::bit_cast<std::uintptr_t>(first) - std::bit_cast<std::uintptr_t>(block->first);
  return offset <= block->second && bytes <= block->second - offset;
}

/// Two spans: the one that the host is told of, and the one with the bytes. No address is used
/// twice, and an unmapped page follows each allocation.
std::byte* spans = nullptr;

void explain_fault(int signal, siginfo_t* fault, void* /*context*/) {
  const auto* address = static_cast<const std::byte*>(fault->si_addr);
  if (address >= spans && address < spans + (2 * span)) {
    const std::string_view rule = address < spans + span
                                      ? "stand-in: host code touched device memory\n"
                                      : "stand-in: a kernel went outside its memory, or used it "
                                        "before its allocation or after its release\n";
    if (write(STDERR_FILENO, rule.data(), rule.size()) > 0) std::abort();
  }
  std::raise(signal);
}

struct Memory {
  Memory() {
    spans = static_cast<std::byte*>(
        mmap(nullptr, 2 * span, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    require(spans != MAP_FAILED, "there is no address space for device memory");
    struct sigaction action{};
    action.sa_sigaction = explain_fault;
    action.sa_flags = static_cast<int>(SA_SIGINFO | SA_RESETHAND);
    sigaction(SIGSEGV, &action, nullptr);
  }

  std::size_t page = sysconf(_SC_PAGESIZE);
  std::size_t used_addresses = 0;
  std::size_t free = std::size_t{8} << 30;
  Blocks live;
  Blocks pinned;
};

Memory& memory() {
  static auto& only = *new Memory;
  return only;
}

}  // namespace

void* allocate(std::size_t bytes, cudaStream_t stream) {
  count(&Counts::allocations);
  if (bytes > memory().free) return nullptr;
  memory().free -= bytes;
  const std::size_t pages = round_up(bytes, memory().page);
  std::byte* const first_page = spans + memory().used_addresses;
  memory().used_addresses += pages + memory().page;
  std::byte* const address = first_page + pages - round_up(bytes, alignment);
  memory().live[address] = bytes;
  queue(stream, [=] {
    mprotect(first_page + span, pages, PROT_READ | PROT_WRITE);
    if (!is_surveying()) std::memset(first_page + span, 0xFF, pages);  // NaN, or -1.
    return true;
  });
  return address;
}

void release(void* address, cudaStream_t stream) {
  const auto block = memory().live.find(static_cast<std::byte*>(address));
  require(block != memory().live.end(), "memory was freed that is not allocated");
  memory().free += block->second;  // A pool can hand it out again at once, for later work.
  queue(stream, [first = block->first, bytes = block->second] {
    require(memory().live.erase(first) == 1, "memory was freed twice");
    const std::size_t offset = (first - spans) / memory().page * memory().page;
    require(mmap(spans + span + offset, round_up(bytes, memory().page), PROT_NONE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) != MAP_FAILED,
            "cannot unmap device memory");
    return true;
  });
}

std::size_t free_bytes() { return memory().free; }

void set_memory(std::size_t bytes) {
  const Call call("");
  memory().free = bytes;
}

bool is_device(const void* address) {
  return spans != nullptr && address >= spans && address < spans + span;
}

std::byte* backing(const void* address, std::size_t bytes) {
  require(is_device(address), "the GPU was given host memory");
  require(lies_in(memory().live, address, bytes),
          "the GPU was given memory that is freed, or too short");
  return spans + span + (static_cast<const std::byte*>(address) - spans);
}

bool is_backing(const void* address) {
  return spans != nullptr && address >= spans + span && address < spans + (2 * span);
}

void* allocate_pinned(std::size_t bytes) {
  count(&Counts::allocations);
  auto* const block = new std::byte[bytes];
  std::memset(block, 0xFF, std::min<std::size_t>(bytes, 64));
  memory().pinned[block] = bytes;
  return block;
}

bool is_pinned(const void* address) { return lies_in(memory().pinned, address, 1); }

}  // namespace stand_in

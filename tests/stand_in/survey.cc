// Counts a kernel's threads and its scattered reads. GCC reports each read to the functions at the
// end of this file, when it compiles a kernel with its kernel-address sanitizer.
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <set>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "tests/stand_in/device.h"
#include "tests/stand_in/threads.h"

namespace stand_in {
namespace {

constexpr unsigned threads_in_a_warp = 32;
constexpr std::size_t sector_bytes = 32;

/// What each thread of the warp read with one instruction, in order.
struct Instruction {
  std::size_t bytes = 0;
  std::array<std::vector<std::uintptr_t>, threads_in_a_warp> sectors;
};

using Instructions = std::unordered_map<const void*, Instruction>;

std::atomic<bool> surveys = false;
thread_local Instructions* watched = nullptr;

struct Survey {
  std::set<std::tuple<std::uintptr_t, unsigned, std::int64_t, std::vector<std::byte*>>> seen;
  std::vector<KernelShape> shapes;
};

Survey& the_survey() {
  static auto& only = *new Survey;
  return only;
}

/// A kernel with private types has no symbol, but addr2line can look up its offset.
std::string name_of(Kernel kernel) {
  Dl_info found{};
  dladdr(reinterpret_cast<void*>(kernel), &found);
  std::array<char, 40> name{};
  std::snprintf(name.data(), name.size(), "the kernel at 0x%tx",
                reinterpret_cast<char*>(kernel) - static_cast<char*>(found.dli_fbase));
  return name.data();
}

/// The threads' n-th reads by one instruction are taken to be one read of the warp.
void count_reads(const Instruction& instruction, KernelShape& shape) {
  std::vector<std::uintptr_t> touched;
  for (std::size_t n = 0;; ++n, touched.clear()) {
    for (const std::vector<std::uintptr_t>& own : instruction.sectors) {
      if (n < own.size()) touched.push_back(own[n]);
    }
    if (touched.empty()) return;
    std::ranges::sort(touched);
    const std::size_t sectors = touched.size() - std::ranges::unique(touched).size();
    ++shape.reads;
    if (sectors * sector_bytes > 2 * instruction.bytes * threads_in_a_warp) ++shape.scattered_reads;
  }
}

}  // namespace

void start_survey() { surveys = true; }
bool is_surveying() { return surveys.load(std::memory_order_relaxed); }

std::vector<KernelShape> take_survey() {
  const Call call("");
  return std::exchange(the_survey(), {}).shapes;
}

/// `place` tells the instructions of a kernel apart.
void note_read(const void* place, const void* address, std::size_t bytes) {
  // The sanitizer may report the reads of this function too, in code that it shares with kernels.
  Instructions* const instructions = std::exchange(watched, nullptr);
  if (instructions != nullptr && is_backing(address)) {
    Instruction& instruction = (*instructions)[place];
    instruction.bytes = bytes;
    instruction.sectors.at(threadIdx.x)
        .push_back(reinterpret_cast<std::uintptr_t>(address) / sector_bytes);
  }
  watched = instructions;
}

void survey(Launch launch, const std::function<void()>& run_thread) {
  std::ranges::replace_if(launch.argument, is_device, nullptr);
  const auto kernel = reinterpret_cast<std::uintptr_t>(launch.kernel);
  if (!the_survey().seen.emplace(kernel, launch.blocks, launch.count, launch.argument).second)
    return;

  Instructions instructions;
  watched = &instructions;
  blockIdx.x = launch.blocks / 3;  // The first block is often not typical.
  for (threadIdx.x = 0; threadIdx.x < std::min(launch.threads, threads_in_a_warp); ++threadIdx.x)
    run_thread();
  watched = nullptr;

  KernelShape shape{name_of(launch.kernel), launch.blocks,
                    std::int64_t{launch.blocks} * launch.threads};
  for (const auto& [place, instruction] : instructions) count_reads(instruction, shape);
  const std::int64_t warps = shape.blocks * (((launch.threads - 1) / threads_in_a_warp) + 1);
  shape.reads *= warps;
  shape.scattered_reads *= warps;
  the_survey().shapes.push_back(shape);
}

}  // namespace stand_in

// NOLINTBEGIN(bugprone-reserved-identifier): the compiler's names.
#define STAND_IN_WATCH(bytes)                                         \
  void __asan_load##bytes##_noabort(void* address) {                  \
    stand_in::note_read(__builtin_return_address(0), address, bytes); \
  }

#ifdef STAND_IN_WATCHES_READS
extern "C" {
STAND_IN_WATCH(1)
STAND_IN_WATCH(2)
STAND_IN_WATCH(4)
STAND_IN_WATCH(8)
STAND_IN_WATCH(16)
void __asan_loadN_noabort(void* address, std::size_t bytes) {
  stand_in::note_read(__builtin_return_address(0), address, bytes);
}
void __asan_handle_no_return() {}
void __asan_before_dynamic_init(const char* /*file*/) {}
void __asan_after_dynamic_init() {}
}
#endif
// NOLINTEND(bugprone-reserved-identifier)

// Each thread runs alone until it must wait for others, which is the worst order that a GPU may
// choose. So if a barrier is missing, the results are wrong every time.
#include "tests/stand_in/threads.h"

#include <array>
#include <bit>
#include <boost/context/fiber.hpp>
#include <deque>
#include <utility>

#include "tests/stand_in/device.h"

namespace stand_in {
namespace {

using boost::context::fiber;

constexpr unsigned warp_size = 32;

struct Thread {
  fiber stack;  ///< While it waits.
  unsigned shuffles_with = 0;
  float offered = 0;
  int partner_bits = 0;
  float received = 0;
};

/// The block that is running.
struct Block {
  const std::function<void()>* run_thread = nullptr;
  std::array<Thread, most_threads> threads;
  unsigned started = 0;
  unsigned finished = 0;
  std::deque<unsigned> released;
  std::array<unsigned, most_threads / warp_size>
      in_shuffle{};  ///< For each warp, a bit for each thread.
  unsigned at_barrier = 0;
  int barrier_line = 0;

  fiber scheduler;
  bool is_waiting = false;  ///< Why the last thread went back to the scheduler.
  std::vector<fiber> idle_stacks;

  std::string file_of_dropped_barrier;
  int line_of_dropped_barrier = 0;
};

// It is never destroyed, since an exit handler may launch a kernel.
Block& block = *new Block;

Thread& this_thread() { return block.threads[threadIdx.x]; }

void leave(bool is_waiting) {
  block.is_waiting = is_waiting;
  fiber scheduler = std::move(block.scheduler).resume();
  block.scheduler = std::move(scheduler);
}

/// Most threads never wait, so one stack serves many of them in turn.
[[noreturn]] fiber start_threads(fiber&& scheduler) {
  block.scheduler = std::move(scheduler);
  for (;; leave(false)) {
    for (; block.started < blockDim.x; ++block.finished) {
      threadIdx.x = block.started++;
      (*block.run_thread)();
      require(copies[threadIdx.x].have_arrived(), "a thread ended before its copies had arrived");
    }
  }
}

fiber take_stack() {
  if (block.idle_stacks.empty()) return {[](fiber&& to) { return start_threads(std::move(to)); }};
  fiber stack = std::move(block.idle_stacks.back());
  block.idle_stacks.pop_back();
  return stack;
}

void enter(fiber stack) {
  stack = std::move(stack).resume();
  (block.is_waiting ? this_thread().stack : block.idle_stacks.emplace_back()) = std::move(stack);
}

void run_block() {
  block.started = block.finished = 0;
  while (block.finished < blockDim.x) {
    if (!block.released.empty()) {
      threadIdx.x = block.released.front();
      block.released.pop_front();
      enter(std::move(this_thread().stack));
    } else {
      require(block.started < blockDim.x,
              "not all threads of a block reached the same barrier or shuffle");
      enter(take_stack());
    }
  }
}

}  // namespace

void run_grid(const std::function<void()>& run_thread) {
  block.run_thread = &run_thread;
  // Backwards, since no order is promised.
  for (blockIdx.x = gridDim.x; blockIdx.x-- > 0;) run_block();
}

void drop_barrier(const std::string& file, int line) {
  const Call call("");
  block.file_of_dropped_barrier = file;
  block.line_of_dropped_barrier = line;
}

void wait_for_block(const char* file, int line) {
  if (is_surveying() || (line == block.line_of_dropped_barrier &&
                         std::string_view(file).ends_with(block.file_of_dropped_barrier)))
    return;
  require(block.at_barrier == 0 || line == block.barrier_line,
          "not all threads of a block reached the same barrier or shuffle");
  block.barrier_line = line;
  if (++block.at_barrier == blockDim.x) {
    block.at_barrier = 0;
    for (unsigned thread = 0; thread < blockDim.x; ++thread) block.released.push_back(thread);
  }
  leave(true);
}

float shuffle(unsigned members, float value, int bits) {
  if (is_surveying()) return value;
  const unsigned own = threadIdx.x % warp_size;
  require((members >> own & members >> (own ^ bits) & 1) != 0,
          "a shuffle's mask leaves out a thread that takes part");
  Thread& self = this_thread();
  self.shuffles_with = members;
  self.offered = value;
  self.partner_bits = bits;
  unsigned& arrived = block.in_shuffle[threadIdx.x / warp_size];
  arrived |= 1U << own;
  if ((arrived & members) == members) {
    arrived &= ~members;
    for (unsigned left = members; left != 0; left &= left - 1) {
      const unsigned index = threadIdx.x - own + std::countr_zero(left);
      Thread& member = block.threads[index];
      require(member.shuffles_with == members, "the threads of a shuffle gave different masks");
      member.received = block.threads[index ^ member.partner_bits].offered;
      block.released.push_back(index);
    }
  }
  leave(true);
  return self.received;
}

}  // namespace stand_in

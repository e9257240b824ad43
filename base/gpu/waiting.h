// How the host waits for the GPU. It polls, since CUDA's own waits cannot be ended.
#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

#include <lockstep/base/error.h>

#include "base/gpu/runtime.h"

namespace lockstep::detail::gpu {

/// Blocks until `done()`. It looks often at first, and then oversleeps by about a sixteenth.
template <class Done>
void poll_until(Done done) {
  using std::chrono::microseconds;
  const auto start = std::chrono::steady_clock::now();
  while (!done()) {
    const auto pause =
        std::chrono::duration_cast<microseconds>(std::chrono::steady_clock::now() - start) / 16;
    if (pause < microseconds(10)) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::min(pause, microseconds(2000)));
    }
  }
}

/// These throw the cause if the GPU's results are spoiled.
void wait_for(Stream stream);
void wait_for(const Event& event);
void throw_if_spoiled();

/// An operation was cut off on the GPU, and what was queued behind it computes with rubbish. So
/// from now on every wait throws `cause`.
void spoil(const Error& cause);

/// Ends that, once the operation has been aborted. What the spoiled work wrote is still rubbish.
void recover();

/// What a kernel can find wrong with its data. It cannot throw, so it leaves one of these.
enum class Complaint : std::uint8_t { none, no_such_row, no_such_class, does_not_fit };

/// Where it leaves it.
Complaint* complaint_box();

/// Throws an Error of kind `argument` if there is one, and empties the box.
void throw_if_complained();

}  // namespace lockstep::detail::gpu

// A long axis is reduced in passes. In each, a thread folds up to `fan_in` elements that lie a
// fixed distance apart, so neighbouring threads read neighbouring elements and nothing is atomic.
#include <cmath>

#include "base/gpu/memory.h"
#include "tensor/kernels/cuda/kernels.h"

namespace lockstep::detail::gpu {
namespace {

constexpr std::int64_t fan_in = 64;

/// From [before, length, after] to [before, lanes, after].
struct Pass {
  const float* in;
  float* out;
  std::int64_t length;
  std::int64_t lanes;
  std::int64_t after;
  Fold fold;
  bool is_first;

  LOCKSTEP_FORMULA void operator()(std::int64_t i) const {
    const std::int64_t lane = i / after % lanes;
    const float* const line = in + (i / after / lanes * length * after) + (i % after);
    if (fold == Fold::min || fold == Fold::max) {
      float best = line[lane * after];
      for (std::int64_t k = lane + lanes; k < length; k += lanes) {
        const float x = line[k * after];
        best = fold == Fold::max ? extreme_of<true>(best, x) : extreme_of<false>(best, x);
      }
      out[i] = best;
      return;
    }
    double total = 0;
    for (std::int64_t k = lane; k < length; k += lanes) {
      const float x = line[k * after];
      total += fold == Fold::norm && is_first ? x * x : x;
    }
    out[i] = static_cast<float>(fold == Fold::norm && lanes == 1 ? std::sqrt(total) : total);
  }
};

struct Argmax {
  const float* in;
  std::int64_t* out;
  std::int64_t length;
  std::int64_t after;

  LOCKSTEP_FORMULA void operator()(std::int64_t i) const {
    out[i] = position_of_largest(in + (i / after * length * after) + (i % after), length, after);
  }
};

std::int64_t lanes_for(std::int64_t length) {
  return length <= fan_in ? 1 : (length + fan_in - 1) / fan_in;
}

}  // namespace

void reduce(Fold fold, const float* in, const Around& around, float* out) {
  const std::int64_t results = around.before * around.after;
  Pass pass{in, nullptr, around.length, lanes_for(around.length), around.after, fold, true};

  // Each pass's results go after the last's, and all together take less than twice the first's.
  thread_local Scratch scratch(Stream::compute);
  const std::int64_t room = pass.lanes == 1 ? 0 : 2 * pass.lanes * results;
  auto* partials = scratch.reserve(DType::float32, room, Device::cuda).data<float>();
  while (pass.lanes > 1) {
    pass.out = partials;
    launch(pass.lanes * results, pass);
    partials += pass.lanes * results;
    pass = {pass.out, nullptr, pass.lanes, lanes_for(pass.lanes), around.after, fold, false};
  }
  pass.out = out;
  launch(results, pass);
}

void argmax(const float* in, const Around& around, std::int64_t* out) {
  launch(around.before * around.after, Argmax{in, out, around.length, around.after});
}

}  // namespace lockstep::detail::gpu

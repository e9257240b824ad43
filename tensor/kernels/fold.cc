// Sums, norms, minima and maxima, in the order that docs/arithmetic.md gives. A pass folds each run
// of a line to one value, and passes are repeated until one value is left. Both devices run this
// same code: a GPU gives each run a thread.
#include "tensor/kernels/fold.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include <lockstep/base/detail/vectorised.h>

#include "base/gpu/memory.h"
#include "tensor/kernels/product.h"

namespace lockstep::detail {
namespace {

constexpr int fold_lanes = 16;

std::int64_t runs_in(std::int64_t length) {
  return std::max<std::int64_t>((length + run_length - 1) / run_length, 1);
}

/// From [before, length, after] to [before, runs, after]. A norm's later passes are sums.
template <Fold Kind>
struct FoldPass {
  const float* in;
  float* out;
  Around around;
  std::int64_t runs;
  bool takes_root;

  LOCKSTEP_FORMULA static float combine(float a, float b) {
    if (Kind == Fold::min || Kind == Fold::max) return extreme_of<(Kind == Fold::max)>(a, b);
    return a + b;
  }

  /// Folds `Width` neighbouring lines side by side. Element i of a run goes to lane i mod 16, and
  /// then the upper half of the lanes is folded onto the lower, again and again.
  template <int Width>
  LOCKSTEP_FORMULA void fold_run(std::int64_t line, std::int64_t run, std::int64_t column,
                                 std::int64_t after) const {
    constexpr float infinity = std::numeric_limits<float>::infinity();
    const std::int64_t begin = run * run_length;
    const std::int64_t length =
        around.length - begin < run_length ? around.length - begin : run_length;
    const float* const first = in + (((line * around.length) + begin) * after) + column;
    float lanes[fold_lanes * Width];
    for (float& lane : lanes)
      lane = Kind == Fold::min ? infinity : Kind == Fold::max ? -infinity : 0;
    const auto take = [&](std::int64_t i, int lane) {
      for (int j = 0; j < Width; ++j) {
        const float x = first[((i + lane) * after) + j];
        lanes[(lane * Width) + j] =
            combine(lanes[(lane * Width) + j], Kind == Fold::norm ? x * x : x);
      }
    };
    std::int64_t i = 0;
    for (; i + fold_lanes <= length; i += fold_lanes) {
      for (int lane = 0; lane < fold_lanes; ++lane) take(i, lane);
    }
    for (int lane = 0; lane < fold_lanes; ++lane) {
      if (i + lane < length) take(i, lane);
    }
    for (int half = fold_lanes * Width / 2; half >= Width; half /= 2) {
      for (int j = 0; j < half; ++j) lanes[j] = combine(lanes[j], lanes[j + half]);
    }
    for (int j = 0; j < Width; ++j)
      out[(((line * runs) + run) * after) + column + j] =
          takes_root ? std::sqrt(lanes[j]) : lanes[j];
  }

  LOCKSTEP_FORMULA void operator()(std::int64_t i) const {
    fold_run<1>(i / around.after / runs, i / around.after % runs, i % around.after, around.after);
  }

  void run_on(Device device) const {
    if (device == Device::cuda) return gpu::launch(around.before * runs * around.after, *this);
    run_vectorised([this] {
      for (std::int64_t line = 0; line < around.before; ++line) {
        for (std::int64_t run = 0; run < runs; ++run) {
          if (around.after == 1) {
            fold_run<1>(line, run, 0, 1);  // With a constant stride, the lanes become vectors.
            continue;
          }
          std::int64_t column = 0;
          for (; column + 16 <= around.after; column += 16)
            fold_run<16>(line, run, column, around.after);
          for (; column < around.after; ++column) fold_run<1>(line, run, column, around.after);
        }
      }
    });
  }
};

template <Fold Kind>
void fold_in_passes(const float* in, Around around, bool is_norm, float* partials, float* out,
                    Device device) {
  const std::int64_t runs = runs_in(around.length);
  FoldPass<Kind>{in, runs == 1 ? out : partials, around, runs, is_norm && runs == 1}.run_on(device);
  if (runs == 1) return;
  around.length = runs;
  fold_in_passes<Kind == Fold::norm ? Fold::sum : Kind>(
      partials, around, is_norm, partials + (around.before * runs * around.after), out, device);
}

}  // namespace

void fold(Fold kind, const float* in, const Around& around, float* out, Device device) {
  // Each pass's results go after the last's, and all together take less than twice the first's.
  thread_local Scratch on_cpu;
  thread_local Scratch on_gpu(gpu::Stream::compute);
  const std::int64_t runs = runs_in(around.length);
  const std::int64_t room = runs == 1 ? 0 : 2 * runs * around.before * around.after;
  Scratch& scratch = device == Device::cpu ? on_cpu : on_gpu;
  const auto passes = kind == Fold::sum    ? fold_in_passes<Fold::sum>
                      : kind == Fold::norm ? fold_in_passes<Fold::norm>
                      : kind == Fold::min  ? fold_in_passes<Fold::min>
                                           : fold_in_passes<Fold::max>;
  passes(in, around, kind == Fold::norm,
         scratch.reserve(DType::float32, room, device).data<float>(), out, device);
}

void find_largest(const float* in, const Around& around, std::int64_t* out, Device device) {
  const auto find = [=] LOCKSTEP_FORMULA(std::int64_t i) {
    const float* const line =
        in + (i / around.after * around.length * around.after) + (i % around.after);
    std::int64_t best = 0;
    for (std::int64_t k = 1; k < around.length; ++k) {
      const float leader = line[best * around.after];
      if (!std::isnan(leader) && !(line[k * around.after] <= leader)) best = k;
    }
    out[i] = best;
  };
  if (device == Device::cuda) return gpu::launch(around.before * around.after, find);
  for (std::int64_t i = 0; i < around.before * around.after; ++i) find(i);
}

}  // namespace lockstep::detail

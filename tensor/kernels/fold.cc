// Sums, norms, minima and maxima, in the order that docs/arithmetic.md gives. A pass folds each run
// of a line to one value, and passes are repeated until one value is left. Both devices run this
// same code.
#include "tensor/kernels/fold.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include <lockstep/base/detail/vectorised.h>
#include <lockstep/tensor/rows.h>

#include "base/gpu/memory.h"

namespace lockstep::detail {
namespace {

std::int64_t runs_in(std::int64_t length) {
  return std::max<std::int64_t>((length + run_length - 1) / run_length, 1);
}

/// The larger or the smaller, or NaN if either is.
template <bool Largest>
LOCKSTEP_FORMULA float extreme_of(float a, float b) {
  return (Largest ? a > b : a < b) || std::isnan(a) ? a : b;
}

constexpr int column_count = 16;
using Columns = std::array<float, column_count>;

template <class Value>
Columns each_column(Value value) {
  Columns all;
  for (int j = 0; j < column_count; ++j) all[j] = value(j);
  return all;
}

/// From [before, length, after] to [before, runs, after]. A norm's later passes are sums.
template <Fold Kind>
struct FoldPass {
  const float* in;
  float* out;
  Around around;
  std::int64_t runs;
  bool takes_root;

  LOCKSTEP_FORMULA static float start() {
    constexpr float infinity = std::numeric_limits<float>::infinity();
    return Kind == Fold::min ? infinity : Kind == Fold::max ? -infinity : 0;
  }
  LOCKSTEP_FORMULA static float combine(float a, float b) {
    if (Kind == Fold::min || Kind == Fold::max) return extreme_of<(Kind == Fold::max)>(a, b);
    return a + b;
  }

  LOCKSTEP_FORMULA static float term(float x) { return Kind == Fold::norm ? x * x : x; }
  LOCKSTEP_FORMULA float finished(float x) const { return takes_root ? std::sqrt(x) : x; }

  LOCKSTEP_FORMULA std::int64_t end_of(std::int64_t run) const {
    return run + 1 < runs ? (run + 1) * run_length : around.length;
  }

  LOCKSTEP_FORMULA void fold_run(std::int64_t line, std::int64_t run, std::int64_t column,
                                 std::int64_t after, auto lanes) const {
    const float* const x = in + (line * around.length * after) + column;
    const float result = lanes.fold_run(
        run * run_length, end_of(run), start(), [](float a, float b) { return combine(a, b); },
        [=](std::int64_t i) { return term(x[i * after]); });
    if (lanes.first == 0) out[(((line * runs) + run) * after) + column] = finished(result);
  }

  /// The same for neighbouring columns side by side, which makes vectors of them.
  void fold_columns(std::int64_t line, std::int64_t run, std::int64_t column) const {
    const float* const x = in + (line * around.length * around.after) + column;
    Columns starts;
    starts.fill(start());
    const Columns results = Lanes<1>().fold_run(
        run * run_length, end_of(run), starts,
        [](const Columns& a, const Columns& b) {
          return each_column([&](int j) { return combine(a[j], b[j]); });
        },
        [&](std::int64_t i) {
          return each_column([&](int j) { return term(x[(i * around.after) + j]); });
        });
    for (int j = 0; j < column_count; ++j)
      out[(((line * runs) + run) * around.after) + column + j] = finished(results[j]);
  }

  /// On a GPU, a run whose elements lie side by side gets a thread for each lane.
  LOCKSTEP_FORMULA void operator()(std::int64_t i, Lanes<lane_count> lanes) const {
    fold_run(i / runs, i % runs, 0, 1, lanes);
  }

  /// Any other run gets one thread, whose neighbours take the neighbouring columns.
  LOCKSTEP_FORMULA void operator()(std::int64_t i) const {
    fold_run(i / around.after / runs, i / around.after % runs, i % around.after, around.after,
             Lanes<1>());
  }

  void run_on(Device device) const {
    if (device == Device::cuda) {
      if (around.after == 1)
        return gpu::launch(around.before * runs * lane_count, OneLaneEach<FoldPass>{*this});
      return gpu::launch(around.before * runs * around.after, *this);
    }
    run_vectorised([this] {
      for (std::int64_t line = 0; line < around.before; ++line) {
        for (std::int64_t run = 0; run < runs; ++run) {
          if (around.after == 1) {
            // With a constant stride, the lanes become vectors.
            fold_run(line, run, 0, 1, Lanes<1>());
            continue;
          }
          std::int64_t column = 0;
          for (; column + column_count <= around.after; column += column_count)
            fold_columns(line, run, column);
          for (; column < around.after; ++column)
            fold_run(line, run, column, around.after, Lanes<1>());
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

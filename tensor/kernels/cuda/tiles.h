// The kernel of the matrix product. A block computes one tile of the output. It copies a slice of k
// at a time into shared memory, from which each thread computes its own patch of the tile. No two
// threads add to one element, so the bits are those of the reference. Tensor cores are not
// used, because they add in an order of their own.
#pragma once

#include <cmath>

#include "tensor/kernels/cuda/kernels.h"

#ifdef __CUDACC__
#include <cuda_pipeline_primitives.h>
#endif

namespace lockstep::detail::gpu {

/// One side of a tile: `Threads` threads, with `Span` lines each. A line is a row or a column.
template <int Threads, int Span>
struct Side {
  static constexpr int threads = Threads;
  static constexpr int span = Span;
  static constexpr int lines = Threads * Span;
  static_assert(Span % 4 == 0);

  /// A thread's `i`-th line. Its lines lie in fours, each of which is one load, and the fours of
  /// neighbouring threads lie side by side.
  __device__ static int line(int thread, int i) {
    return (i / 4 * 4 * Threads) + (thread * 4) + (i % 4);
  }
  LOCKSTEP_FORMULA static std::int64_t tiles_in(std::int64_t length) {
    return (length + lines - 1) / lines;
  }
};

/// Which products a kernel can compute.
enum class Takes : std::uint8_t {
  /// Those that are not nested, and at least one tile in size. A tile that would reach over the
  /// matrix's edge moves inward, so no copy has to test its line. Where two tiles then overlap,
  /// both write the same bits.
  plain,
  /// All. A tile repeats the last line in place of those that are not there, and drops their
  /// results.
  any
};

/// A slice has `Depth` values of k. Shared memory holds `Stages` slices: the block computes with
/// one while the next ones arrive. A multiprocessor has registers for at least `Blocks` blocks.
template <class RowSide, class ColumnSide, int Depth, int Stages, int Blocks, Takes Products>
struct Tiling {
  using Rows = RowSide;
  using Columns = ColumnSide;
  static constexpr int threads = Rows::threads * Columns::threads;
  static constexpr int depth = Depth;
  static constexpr int stages = Stages;
  static constexpr int blocks = Blocks;
  static constexpr bool takes_any = Products == Takes::any;
  static_assert(run_length % Depth == 0 && Depth % 8 == 0);

  // Shared memory serves a warp twice as fast if its threads read in pairs. Here threads 0 and 1
  // read the same columns, and threads 0 and 2 the same rows.
  __device__ static int row_thread(int thread) {
    return (thread / (2 * Columns::threads) * 2) + (thread % 2);
  }
  __device__ static int column_thread(int thread) { return thread / 2 % Columns::threads; }

  LOCKSTEP_FORMULA static std::int64_t tiles_of(const Product& p) {
    return Rows::tiles_in(p.m) * Columns::tiles_in(p.n);
  }
  static bool takes(const Product& p) {
    return takes_any || (!p.is_nested && p.m >= Rows::lines && p.n >= Columns::lines);
  }

  template <class S>
  __device__ static std::int64_t first_line(std::int64_t tile, std::int64_t lines) {
    return takes_any ? tile * S::lines : smaller(tile * S::lines, lines - S::lines);
  }
};

/// One operand's slice, with a row for each k. The padding spreads a column over the banks.
template <class T, class S>
struct alignas(16) Slice {
  float at[T::depth][S::lines + 4];
};

/// How the addresses go on along one axis of an operand.
struct Axis {
  std::int64_t length;
  std::int64_t stride;
  const NestedIndex* nest = nullptr;  ///< If set, it takes the place of the stride.

  __device__ bool is_packed() const { return (nest == nullptr ? stride : nest->strides[2]) == 1; }

  /// An index beyond the end stands for the last one.
  __device__ std::int64_t offset(std::int64_t index) const {
    index = smaller(index, length - 1);
    return nest == nullptr ? index * stride : nest->offset(index);
  }
};

/// A thread's share of copying one operand into shared memory: some lines, at every eighth k.
/// Neighbouring threads read neighbouring addresses, whichever way the operand lies.
template <class T, class S>
class Loader {
 public:
  __device__ Loader(const float* data, const Axis& lines, const Axis& k, std::int64_t first_line,
                    int thread)
      : k_axis_(k),
        line_(k.is_packed() ? thread / 8 : thread % step),
        k_(k.is_packed() ? thread % 8 : thread / step),
        first_(data + lines.offset(first_line + line_)) {
    LOCKSTEP_UNROLL
    for (int i = 0; i < loads; ++i) {
      const std::int64_t further = std::int64_t{i} * step;
      offsets_[i] = T::takes_any ? data + lines.offset(first_line + line_ + further) - first_
                                 : further * lines.stride;
    }
  }

  /// Starts the copies of the slice from `first_k` on.
  __device__ void fetch(Slice<T, S>& slice, std::int64_t first_k) const {
    LOCKSTEP_UNROLL
    for (int eighth = 0; eighth < T::depth; eighth += 8) {
      const float* const from = first_ + k_axis_.offset(first_k + k_ + eighth);
      LOCKSTEP_UNROLL
      for (int i = 0; i < loads; ++i)
        __pipeline_memcpy_async(&slice.at[k_ + eighth][line_ + (i * step)], from + offsets_[i], 4);
    }
  }

 private:
  static constexpr int step = T::threads / 8;
  static constexpr int loads = S::lines / step;

  Axis k_axis_;
  int line_;
  int k_;
  const float* first_;
  std::int64_t offsets_[loads];
};

/// A thread's elements of the tile.
template <class T>
struct alignas(16) Patch {
  using Rows = T::Rows;
  using Columns = T::Columns;

  float at[Rows::span][Columns::span];

  __device__ void add(const Patch& other) {
    LOCKSTEP_UNROLL
    for (int i = 0; i < Rows::span; ++i) {
      LOCKSTEP_UNROLL
      for (int j = 0; j < Columns::span; ++j) at[i][j] += other.at[i][j];
    }
  }

  /// Takes each element's chain one k further.
  __device__ void extend(const Slice<T, Rows>& a, const Slice<T, Columns>& b, int k, int thread) {
    float left[Rows::span];
    float right[Columns::span];
    LOCKSTEP_UNROLL
    for (int i = 0; i < Rows::span; ++i) left[i] = a.at[k][Rows::line(T::row_thread(thread), i)];
    LOCKSTEP_UNROLL
    for (int j = 0; j < Columns::span; ++j)
      right[j] = b.at[k][Columns::line(T::column_thread(thread), j)];
    LOCKSTEP_UNROLL
    for (int i = 0; i < Rows::span; ++i) {
      LOCKSTEP_UNROLL
      for (int j = 0; j < Columns::span; ++j) at[i][j] = std::fma(left[i], right[j], at[i][j]);
    }
  }

  /// Writes the elements that lie within the matrix. Only a `finished` one gets its bias.
  __device__ void store(const Product& p, const Strided<float>& out, bool finished,
                        std::int64_t first_row, std::int64_t first_column, int thread) const {
    const bool takes_fours = out.column_stride == 1 && out.row_stride % 4 == 0 &&
                             reinterpret_cast<std::uintptr_t>(&out.at(0, first_column)) % 16 == 0;
    LOCKSTEP_UNROLL
    for (int j = 0; j < Columns::span; j += 4) {
      const std::int64_t column = first_column + Columns::line(T::column_thread(thread), j);
      const std::int64_t columns = T::takes_any ? p.n - column : 4;
      // Adding -0 changes no float.
      float bias[4];
      LOCKSTEP_UNROLL
      for (int c = 0; c < 4; ++c)
        bias[c] = finished && c < columns ? p.with_bias(-0.0F, column + c) : -0.0F;
      LOCKSTEP_UNROLL
      for (int i = 0; i < Rows::span; ++i) {
        const std::int64_t row = first_row + Rows::line(T::row_thread(thread), i);
        if (T::takes_any && (row >= p.m || columns <= 0)) continue;
        float* const to = &out.at(row, column);
        const float4 four{at[i][j] + bias[0], at[i][j + 1] + bias[1], at[i][j + 2] + bias[2],
                          at[i][j + 3] + bias[3]};
        if (takes_fours && columns >= 4) {
          *reinterpret_cast<float4*>(to) = four;
          continue;
        }
        to[0] = four.x;
        if (columns > 1) to[out.column_stride] = four.y;
        if (columns > 2) to[2 * out.column_stride] = four.z;
        if (columns > 3) to[3 * out.column_stride] = four.w;
      }
    }
  }
};

/// A launch computes all tiles of several items. An item is a product of the batch or, if `pieces`
/// is set, one piece of the only product. `pieces` is then [items, m, n], and is added up later.
struct Items {
  Product first;
  Walk batch;
  Cut cut;
  float* pieces;
};

template <class T>
__global__ void __launch_bounds__(T::threads, T::blocks)
    multiply_tiles(std::int64_t /*count*/, Items const __grid_constant__ items) {
  using Rows = T::Rows;
  using Columns = T::Columns;
  using std::int64_t;
  __shared__ Slice<T, Rows> a[T::stages];
  __shared__ Slice<T, Columns> b[T::stages];
  const Product& p = items.first;
  const int thread = static_cast<int>(threadIdx.x);

  // Neighbouring blocks go along the shorter side, so that they find both operands in the cache.
  const auto down = static_cast<unsigned>(Rows::tiles_in(p.m));
  const auto across = static_cast<unsigned>(Columns::tiles_in(p.n));
  const unsigned item = blockIdx.x / (down * across);
  const unsigned tile = blockIdx.x % (down * across);
  const int64_t row =
      T::template first_line<Rows>(down < across ? tile % down : tile / across, p.m);
  const int64_t column =
      T::template first_line<Columns>(down < across ? tile / down : tile % across, p.n);

  const bool is_whole = items.pieces == nullptr;
  const bool is_nested = T::takes_any && p.is_nested;
  const auto offsets = items.batch.offsets_of<3>(is_whole ? item : 0);
  const Loader<T, Rows> from_a(
      p.a.data + offsets[1], {p.m, p.a.row_stride, is_nested ? &p.a_rows : nullptr},
      {p.k, p.a.column_stride, is_nested ? &p.a_columns : nullptr}, row, thread);
  const Loader<T, Columns> from_b(p.b.data + offsets[2], {p.n, p.b.column_stride},
                                  {p.k, p.b.row_stride}, column, thread);
  const auto fetch = [&](int stage, int64_t k) {
    from_a.fetch(a[stage], k);
    from_b.fetch(b[stage], k);
    __pipeline_commit();
  };

  // The stack lies in memory, which leaves the registers to `sum`. It is used once for each run.
  Patch<T> stack[stack_room];
  int waiting = 0;
  Patch<T> sum;
  Piece piece = is_whole ? Piece{0, 0, p.part_ends[0]} : items.cut.at(p, item);
  Piece run = Cut{run_length}.from(p, piece.part, piece.begin);
  int stage = 0;
  bool is_fetched = false;  // Whether the slices from `run.begin` on are on their way.
  while (true) {
    if (!is_fetched) {
      __pipeline_wait_prior(0);
      __syncthreads();  // Nobody writes or reads the last part's slices any more.
      stage = 0;
      for (int i = 0; i < T::stages - 1; ++i) fetch(i, run.begin + (i * T::depth));
    }
    sum = {};
    const int length = static_cast<int>(run.end - run.begin);
    for (int k = 0; k < length; k += T::depth) {
      __pipeline_wait_prior(T::stages - 2);
      __syncthreads();  // This slice has arrived, and nobody reads the one before any more.
      if (length - k < T::depth) break;
      const int free_stage = stage == 0 ? T::stages - 1 : stage - 1;
      fetch(free_stage, run.begin + k + ((T::stages - 1) * T::depth));
      LOCKSTEP_UNROLL
      for (int i = 0; i < T::depth; ++i) sum.extend(a[stage], b[stage], i, thread);
      stage = stage == T::stages - 1 ? 0 : stage + 1;
    }
    // Zeros cannot pad a short slice: they would turn -0 into 0.
    LOCKSTEP_UNROLL_BY(1)
    for (int i = 0; i < length % T::depth; ++i) sum.extend(a[stage], b[stage], i, thread);
    is_fetched = length % T::depth == 0;

    // A block that has only one piece leaves the additions with other pieces for later.
    for (int i = smaller(run.additions(p), waiting); i > 0; --i) sum.add(stack[--waiting]);
    if (run.end == piece.end) {
      if (!is_whole || piece.part + 1 == p.part_count) break;
      piece = {piece.part + 1, piece.end, p.part_ends[piece.part + 1]};
    }
    stack[waiting++] = sum;
    run = Cut{run_length}.from(p, piece.part, run.end);
  }
  const Strided<float> out =
      is_whole ? Strided<float>{p.out.data + offsets[0], p.out.row_stride, p.out.column_stride}
               : Strided<float>{items.pieces + (item * p.m * p.n), p.n, 1};
  sum.store(p, out, is_whole, row, column, thread);
  __pipeline_wait_prior(0);  // The copies ran ahead, and must not land in another block's memory.
}

}  // namespace lockstep::detail::gpu

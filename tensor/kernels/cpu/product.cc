// The matrix product with vectors. Highway compiles this file once for each instruction set.
//
// A tile of the output stays in registers while k passes. Its lanes are different elements, so
// neither the vectors' width nor the tile's size changes a bit. `a` is read where it lies, one
// number at a time. `b` is first copied, in panels as wide as a tile, so that it is read in order.
#include "tensor/kernels/product.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "base/gpu/memory.h"
#include "base/sum_tree.h"

// Only targets that fuse a multiply-add. Highway also wants its scalar ones, which are left empty.
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))
#define HWY_COMPILE_ALL_ATTAINABLE
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tensor/kernels/cpu/product.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#if HWY_TARGET & (HWY_AVX3 | HWY_AVX2 | HWY_NEON)
HWY_BEFORE_NAMESPACE();
namespace lockstep::detail::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using std::int64_t;

constexpr hn::ScalableTag<float> full;
constexpr int64_t lanes = hn::MaxLanes(full);

// A tile takes three quarters of the registers, of which AVX2 has 16 and the others 32.
constexpr int tile_rows = 6;
constexpr int tile_vectors = HWY_TARGET == HWY_AVX2 ? 2 : 4;
constexpr int64_t panel_width = tile_vectors * lanes;

// A block of panels and a strip of `a` fit the second-level cache together, and are used from
// there.
constexpr int64_t block_width = 64;
constexpr int64_t strip_rows = 24;

int64_t round_up(int64_t count, int64_t unit) { return (count + unit - 1) / unit * unit; }

/// Four floats of every fourth row, side by side.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_quads(Tag tag, const float* first, int64_t pitch) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    return hn::LoadU(tag, first);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, hn::LoadU(half, first + (4 * pitch)), hn::LoadU(half, first));
  }
}

// With more rows at once, a pitch of 4 KiB would overfill one set of the cache.
constexpr hn::CappedTag<float, 8> narrow;
constexpr int64_t narrow_lanes = hn::MaxLanes(narrow);

/// From `narrow_lanes` rows of four floats to four rows of `narrow_lanes`.
HWY_INLINE void transpose_block(const float* in, int64_t in_pitch, float* out, int64_t out_pitch) {
  const auto a = load_quads(narrow, in, in_pitch);
  const auto b = load_quads(narrow, in + in_pitch, in_pitch);
  const auto c = load_quads(narrow, in + (2 * in_pitch), in_pitch);
  const auto d = load_quads(narrow, in + (3 * in_pitch), in_pitch);
  const auto ac_low = hn::InterleaveLower(narrow, a, c);
  const auto bd_low = hn::InterleaveLower(narrow, b, d);
  const auto ac_high = hn::InterleaveUpper(narrow, a, c);
  const auto bd_high = hn::InterleaveUpper(narrow, b, d);
  hn::StoreU(hn::InterleaveLower(narrow, ac_low, bd_low), narrow, out);
  hn::StoreU(hn::InterleaveUpper(narrow, ac_low, bd_low), narrow, out + out_pitch);
  hn::StoreU(hn::InterleaveLower(narrow, ac_high, bd_high), narrow, out + (2 * out_pitch));
  hn::StoreU(hn::InterleaveUpper(narrow, ac_high, bd_high), narrow, out + (3 * out_pitch));
}

/// Between any two layouts. Vectors do what they can, and the edges are left to a plain loop.
HWY_NOINLINE void copy_matrix(Matrix in, Strided<float> out, int64_t rows, int64_t columns) {
  if (out.column_stride != 1 && out.row_stride == 1)
    return copy_matrix(in.transposed(), out.transposed(), columns, rows);
  int64_t done_rows = 0;
  int64_t done_columns = 0;
  if (out.column_stride == 1 && in.column_stride == 1) {
    done_rows = rows;
    done_columns = columns / lanes * lanes;
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < done_columns; j += lanes) {
        __builtin_prefetch(&in.at(i, 0) + j + (8 * in.row_stride));
        hn::StoreU(hn::LoadU(full, &in.at(i, 0) + j), full, &out.at(i, 0) + j);
      }
    }
  } else if (out.column_stride == 1 && in.row_stride == 1) {
    done_rows = rows / 4 * 4;
    done_columns = columns / narrow_lanes * narrow_lanes;
    for (int64_t first = 0; first < done_rows; first += 64) {
      for (int64_t j = 0; j < done_columns; j += narrow_lanes) {
        for (int64_t i = first; i < std::min(first + 64, done_rows); i += 4)
          transpose_block(&in.at(0, j) + i, in.column_stride, &out.at(i, 0) + j, out.row_stride);
      }
    }
  }
  for (int64_t i = done_columns == columns ? done_rows : 0; i < rows; ++i) {
    for (int64_t j = i < done_rows ? done_columns : 0; j < columns; ++j) out.at(i, j) = in.at(i, j);
  }
}

/// A product whose nested indices, if it has them, are written out as tables of offsets.
struct Job : Product {
  const int64_t* row_offsets = nullptr;
  const int64_t* k_offsets = nullptr;
};

/// How a tile finds its elements of `a`. Its rows are dense, or its columns, or it has tables.
enum class Reading : std::uint8_t { by_rows, by_columns, by_tables };

/// The columns of `b` that a tile takes, and of the bias if there is one.
struct Panel {
  Matrix b;
  const float* bias;
  Range columns;
};

/// The terms that matter to a tile. Its chains may start late only if they are one run.
Range terms_of_tile(const Product& p, const Range& rows, const Range& columns) {
  if (p.band.of_i == 0 && p.band.of_j == 0) return {0, p.k};
  const auto least = [](int64_t factor, const Range& range) {
    return factor * (factor < 0 ? range.end - 1 : range.begin);
  };
  const int64_t room = p.band.limit - least(p.band.of_i, rows) - least(p.band.of_j, columns);
  if (p.band.of_k > 0) return {0, std::clamp<int64_t>(room + 1, 0, p.k)};
  if (p.band.of_k < 0) return {p.k > run_length ? 0 : std::clamp<int64_t>(-room, 0, p.k), p.k};
  return {0, room < 0 ? 0 : p.k};
}

#define LOCKSTEP_EACH_OF_TILE(row, vector)                     \
  _Pragma("GCC unroll 8") for (int row = 0; row < Rows; ++row) \
      _Pragma("GCC unroll 8") for (int vector = 0; vector < Vectors; ++vector)

/// One tile, through all parts and runs. Rows of `out` are dense.
template <Reading How, int Rows, int Vectors>
HWY_NOINLINE void multiply_tile(const Job& p, int64_t row, const Panel& panel, Range terms,
                                float* out, int64_t out_pitch) {
  HWY_ALIGN float stack[Product::most_waiting + 1][Rows][Vectors][lanes];
  const int64_t a_pitch = How == Reading::by_rows ? p.a.row_stride : p.a.column_stride;
  const float* const a = p.a.data + (How == Reading::by_rows      ? row * a_pitch
                                     : How == Reading::by_columns ? row
                                                                  : 0);
  const float* rows[Rows];
  for (int r = 0; How == Reading::by_tables && r < Rows; ++r) rows[r] = a + p.row_offsets[row + r];
  const int64_t* const k_offsets = p.k_offsets;
  const auto a_at = [&](int r, int64_t k) {
    if constexpr (How == Reading::by_rows) return a[(r * a_pitch) + k];
    if constexpr (How == Reading::by_columns) return a[(k * a_pitch) + r];
    if constexpr (How == Reading::by_tables) return rows[r][k_offsets[k]];
  };
  // Only a tile of one row is ever given a panel with gaps.
  const int64_t b_pitch = Rows == 1 ? panel.b.row_stride : Vectors * lanes;
  // The output, and what comes next of `a`, are asked for long before they are needed.
  LOCKSTEP_EACH_OF_TILE(r, v) __builtin_prefetch(out + (r * out_pitch) + (v * lanes), 1);
  int depth = 0;
  bool part_has_begun = false;
  for (int64_t part = 0, k = terms.begin;;) {
    const std::int64_t part_end = std::min(p.part_ends[part], terms.end);
    const std::int64_t additions = p.additions[part];
    hn::Vec<decltype(full)> sums[Rows][Vectors];
    LOCKSTEP_EACH_OF_TILE(r, v) sums[r][v] = hn::Zero(full);
    const int64_t end = std::min(k + run_length, part_end);
#pragma GCC unroll 2
    for (; k < end; ++k) {
      // A narrow tile has no spare cycle for a prefetch.
      if constexpr (Vectors > 2 && How == Reading::by_rows)
        __builtin_prefetch(a + (Rows * a_pitch) + (k * Rows), 0, 2);
      if constexpr (How == Reading::by_columns)
        __builtin_prefetch(a + ((k + 12) * a_pitch) + Rows - 1);
      LOCKSTEP_EACH_OF_TILE(r, v) {
        sums[r][v] =
            hn::MulAdd(hn::Set(full, a_at(r, k)),
                       hn::LoadU(full, panel.b.data + (k * b_pitch) + (v * lanes)), sums[r][v]);
      }
    }
    // The total of the part's earlier runs waits on the same stack as the earlier parts.
    for (int64_t left = (part_has_begun ? 1 : 0) + (k == part_end ? additions : 0); left > 0;
         --left) {
      --depth;
      LOCKSTEP_EACH_OF_TILE(r, v)
      sums[r][v] = hn::Add(hn::Load(full, stack[depth][r][v]), sums[r][v]);
    }
    part_has_begun = k < part_end;
    if (!part_has_begun && ++part == p.part_count) {
      if (const float* const bias = panel.bias) {
        LOCKSTEP_EACH_OF_TILE(r, v)
        sums[r][v] = hn::Add(sums[r][v], hn::LoadU(full, bias + (v * lanes)));
      }
      LOCKSTEP_EACH_OF_TILE(r, v) hn::StoreU(sums[r][v], full, out + (r * out_pitch) + (v * lanes));
      return;
    }
    LOCKSTEP_EACH_OF_TILE(r, v) hn::Store(sums[r][v], full, stack[depth][r][v]);
    ++depth;
  }
}

#undef LOCKSTEP_EACH_OF_TILE

/// Some `rows` of one panel, which is `vectors` wide, in as few tiles as there are shapes for.
template <Reading How, int Vectors = tile_vectors>
void multiply_rows(const Job& p, const Range& rows, const Panel& panel, int64_t vectors,
                   Strided<float> out) {
  if constexpr (Vectors > 1) {
    if (vectors < Vectors) return multiply_rows<How, Vectors - 1>(p, rows, panel, vectors, out);
  }
  for (int64_t row = rows.begin; row < rows.end;) {
    const int64_t left = rows.end - row;
    const int64_t height = left >= tile_rows && left != 8 ? tile_rows : left >= 4 ? 4 : 1;
    const auto tile = height == tile_rows ? multiply_tile<How, tile_rows, Vectors>
                      : height == 4       ? multiply_tile<How, 4, Vectors>
                                          : multiply_tile<How, 1, Vectors>;
    const Range terms = terms_of_tile(p, {row, row + height}, panel.columns);
    tile(p, row, panel, terms, &out.at(row - rows.begin, 0), out.row_stride);
    row += height;
  }
}

void multiply_strip(const Job& p, int64_t row, int64_t column, const Panel& panel) {
  const Range rows{row, std::min(row + strip_rows, p.m)};
  const int64_t width = std::min(panel_width, p.n - column);
  const int64_t pitch = round_up(width, lanes);
  const Strided<float> out = p.out.from(row, column);
  const auto multiply = p.is_nested              ? multiply_rows<Reading::by_tables>
                        : p.a.column_stride == 1 ? multiply_rows<Reading::by_rows>
                                                 : multiply_rows<Reading::by_columns>;
  if (width == pitch && out.column_stride == 1) return multiply(p, rows, panel, pitch / lanes, out);
  // Vectors cannot be stored to this output, so it goes through a buffer.
  HWY_ALIGN float buffer[strip_rows * panel_width];
  multiply(p, rows, panel, pitch / lanes, {buffer, pitch, 1});
  copy_matrix({buffer, pitch, 1}, out, rows.size(), width);
}

/// Kept for the next product, and aligned to a cache line.
float* room_in(Scratch& scratch, int64_t floats) {
  auto* const start = scratch.reserve(DType::float32, floats + 16).data<float>();
  return start + (-reinterpret_cast<std::uintptr_t>(start) % 64 / sizeof(float));
}

/// The panel of `b` that starts at `column`. It is copied to `room`, unless it already has a
/// panel's layout or is going to be read only once.
Matrix panel_of(const Product& p, int64_t column, float* room) {
  const int64_t width = std::min(panel_width, p.n - column);
  const int64_t pitch = round_up(width, lanes);
  if (width == pitch && p.b.column_stride == 1 && (p.b.row_stride == pitch || p.m == 1))
    return p.b.from(0, column);
  if (width < pitch) std::fill_n(room, p.k * pitch, 0.0F);
  copy_matrix(p.b.from(0, column), {room, pitch, 1}, p.k, width);
  return {room, pitch, 1};
}

/// Copies the whole block of `b` that starts at `column` to its panels, if its rows are dense. To
/// read each row once is faster than to read a piece of it for each panel.
bool copy_block(const Product& p, int64_t column, float* room) {
  if (p.b.column_stride != 1 || column + block_width > p.n || p.m == 1 || p.n == panel_width)
    return false;
  const int64_t rows = p.k;
  const Matrix block = p.b.from(0, column);
  for (int64_t k = 0; k < rows; ++k) {
    for (int64_t j = 0; j < block_width; j += lanes) {
      float* const panel = room + (j / panel_width * panel_width * rows);
      hn::Store(hn::LoadU(full, &block.at(k, 0) + j), full,
                panel + (k * panel_width) + (j % panel_width));
    }
  }
  return true;
}

/// Columns of `a` are read where they lie, unless their pitch would fill only a few sets of the
/// cache, or so many panels use them that a copy pays. Narrow tiles have no time to wait for them.
bool must_copy_a(const Product& p) {
  if (p.is_nested || p.a.column_stride == 1) return false;
  return p.a.row_stride != 1 || p.a.column_stride > 384 || p.n > 512 || tile_vectors < 4;
}

void multiply_by_panels(Job p) {
  thread_local Scratch scratch_a;
  thread_local Scratch scratch_b;
  if (must_copy_a(p)) {
    const int64_t pitch = round_up(p.k, 32) + 16;  // An odd number of cache lines.
    float* const dense = room_in(scratch_a, p.m * pitch);
    copy_matrix(p.a, {dense, pitch, 1}, p.m, p.k);
    p.a = {dense, pitch, 1};
  }
  float* const room = room_in(scratch_b, p.k * std::min(block_width, round_up(p.n, lanes)));
  for (int64_t first = 0; first < p.n; first += block_width) {
    const int64_t count = round_up(std::min(block_width, p.n - first), panel_width) / panel_width;
    Panel panels[block_width / panel_width];
    const bool is_copied = copy_block(p, first, room);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t column = first + (i * panel_width);
      float* const own = room + (i * panel_width * p.k);
      panels[i] = {is_copied ? Matrix{own, panel_width, 1} : panel_of(p, column, own),
                   p.bias == nullptr ? nullptr : p.bias + column,
                   {column, std::min(column + panel_width, p.n)}};
    }
    for (int64_t row = 0; row < p.m; row += strip_rows) {
      for (int64_t i = 0; i < count; ++i)
        multiply_strip(p, row, first + (i * panel_width), panels[i]);
    }
  }
}

void add_bias(const Product& p, const float* bias) {
  for (int64_t i = 0; i < p.m && bias != nullptr; ++i) {
    for (int64_t j = 0; j < p.n; ++j) p.out.at(i, j) += bias[j];
  }
}

/// Roughly its time, counted in floats that are copied. To transpose one takes twice as long.
int64_t cost_of(const Product& p) {
  return (p.m * p.k * round_up(p.n, lanes) * 2 / lanes) + (must_copy_a(p) ? 2 * p.m * p.k : 0) +
         ((p.b.column_stride == 1 ? 1 : 2) * p.k * p.n) +
         (p.out.column_stride == 1 ? 0 : 2 * p.m * p.n);
}

// The transpose, b' a', has the same bits. It is cheaper for a few samples and a large weight.
void multiply_the_cheaper_way(Job p) {
  Job transposed{{p.n, p.m, p.k, p.b.transposed(), p.a.transposed(), p.out.transposed(),
                  p.part_count, p.part_ends, p.additions}};
  transposed.band = p.band.transposed();
  const bool transposes = !p.is_nested && cost_of(transposed) < cost_of(p);
  // A tile can add only whole vectors of the bias.
  if (!transposes && p.n % lanes == 0) return multiply_by_panels(p);
  const float* const bias = std::exchange(p.bias, nullptr);
  multiply_by_panels(transposes ? transposed : p);
  add_bias(p, bias);
}

const int64_t* offsets_of(const NestedIndex& index, Scratch& scratch) {
  int64_t* const table = scratch.reserve(DType::int64, index.count()).data<int64_t>();
  int64_t* next = table;
  const auto [lengths, strides] = index;
  for (int64_t i = 0; i < lengths[0]; ++i) {
    for (int64_t j = 0; j < lengths[1]; ++j) {
      for (int64_t k = 0; k < lengths[2]; ++k)
        *next++ = (i * strides[0]) + (j * strides[1]) + (k * strides[2]);
    }
  }
  return table;
}

#include "tensor/kernels/cpu/sparse_product.h"

/// Leaves the sum of the parts of `node` in `total`, which has the strides of `out` and room behind
/// it.
void multiply_run_by_run(const Job& p, const Range& node, float* total) {
  float* const next = total + (p.m * p.n);
  const auto add_next = [&] {
    for (int64_t i = 0; i < p.m * p.n; ++i) total[i] += next[i];
  };
  if (node.size() > 1) {
    const auto [left, right] = halves(node);
    multiply_run_by_run(p, left, total);
    multiply_run_by_run(p, right, next);
    return add_next();
  }
  const Range part{p.begin_of(node.begin), p.part_ends[node.begin]};
  if (part.size() == 0) std::fill(total, next, 0.0F);
  for (int64_t k = part.begin; k < part.end; k += run_length) {
    Job run = p;
    run.k = std::min(run_length, part.end - k);
    run.bias = nullptr;
    run.part_count = 1;
    run.part_ends[0] = run.k;
    run.additions[0] = 0;
    run.band.limit -= p.band.of_k * k;
    if (p.is_nested) run.k_offsets += k;
    if (!p.is_nested) run.a = p.a.from(0, k);
    run.b = p.b.from(k, 0);
    run.out.data = k == part.begin ? total : next;
    p.sparse == Product::Factor::b ? skip_zeros_of_b(run) : multiply_the_cheaper_way(run);
    if (k > part.begin) add_next();
  }
}

void multiply(const Product& product) {
  thread_local Scratch rows;
  thread_local Scratch columns;
  thread_local Scratch totals;
  thread_local Scratch zeros;
  Job p{product};
  if (p.is_nested) p = {product, offsets_of(p.a_rows, rows), offsets_of(p.a_columns, columns)};
  if (p.sparse != Product::Factor::neither && !gains_by_skipping(p)) {
    p.sparse = Product::Factor::neither;
    float* const bias = room_in(zeros, p.n);
    std::fill_n(bias, p.n, 0.0F);
    p.bias = bias;
  }
  if (p.sparse == Product::Factor::a) return skip_zeros_of_a(p);
  const bool skips = p.sparse == Product::Factor::b;
  // A panel of a longer k would outgrow the cache, so then each run is a product of its own.
  if (!skips && p.k <= (p.is_nested ? 4 : 16) * run_length) return multiply_the_cheaper_way(p);
  const int64_t levels = 2 + std::bit_width(static_cast<unsigned>(p.part_count - 1));
  float* const total = room_in(totals, levels * p.m * p.n);
  const Strided<float> out = std::exchange(p.out, {total, skips ? 1 : p.n, skips ? p.m : 1});
  multiply_run_by_run(p, {0, p.part_count}, total);
  copy_matrix({total, p.out.row_stride, p.out.column_stride}, out, p.m, p.n);
  p.out = out;
  add_bias(p, p.bias);
}

}  // namespace
}  // namespace lockstep::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace lockstep::detail {

void multiply_on_cpu(const Product& product, VectorSet vectors) {
#if HWY_ARCH_X86_64
  if (vectors == VectorSet::avx512) return N_AVX3::multiply(product);
  if (vectors == VectorSet::avx2) return N_AVX2::multiply(product);
#elif HWY_ARCH_ARM_A64
  if (vectors == VectorSet::neon) return N_NEON::multiply(product);
#endif
  multiply_plainly(product);
}

}  // namespace lockstep::detail
#endif

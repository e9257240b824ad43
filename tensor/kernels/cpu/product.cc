// The matrix product with vectors. Highway compiles this file once for each instruction set.
//
// A tile of the output stays in registers while k passes. Its lanes are different elements, so
// neither the vectors' width nor the tile's size changes a bit. `a` is read where it lies, one
// number at a time. `b` is first copied, in panels as wide as a tile, so that it is read in order.
#include "tensor/kernels/product.h"

#include <algorithm>
#include <cstdlib>
#include <vector>

#include <fmt/format.h>

#include "base/errors.h"
#include "base/gpu/memory.h"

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

#define LOCKSTEP_EACH_OF_TILE(row, vector)                     \
  _Pragma("GCC unroll 8") for (int row = 0; row < Rows; ++row) \
      _Pragma("GCC unroll 8") for (int vector = 0; vector < Vectors; ++vector)

/// One tile, through all parts and runs. Rows of `a` and of `out` are dense.
template <int Rows, int Vectors>
HWY_NOINLINE void multiply_tile(const Product& p, const float* a, const float* panel, float* out,
                                int64_t out_pitch) {
  HWY_ALIGN float stack[Product::most_waiting + 1][Rows][Vectors][lanes];
  const int64_t a_pitch = p.a.row_stride;
  // The next tile's rows of `a`, and this one's output, are asked for long before they are needed.
  const float* const next_rows = a + (Rows * a_pitch);
  LOCKSTEP_EACH_OF_TILE(r, v) __builtin_prefetch(out + (r * out_pitch) + (v * lanes), 1);
  int depth = 0;
  bool part_has_begun = false;
  for (int64_t part = 0, k = 0;;) {
    const auto [part_end, additions] = p.parts[part];
    hn::Vec<decltype(full)> sums[Rows][Vectors];
    LOCKSTEP_EACH_OF_TILE(r, v) sums[r][v] = hn::Zero(full);
    const int64_t end = std::min(k + run_length, part_end);
#pragma GCC unroll 4
    for (; k < end; ++k) {
      // A narrow tile has no spare cycle for a prefetch.
      if constexpr (Vectors > 2) __builtin_prefetch(next_rows + (k * Rows), 0, 2);
      LOCKSTEP_EACH_OF_TILE(r, v) {
        sums[r][v] = hn::MulAdd(hn::Set(full, a[(r * a_pitch) + k]),
                                hn::Load(full, panel + (((k * Vectors) + v) * lanes)), sums[r][v]);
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
      LOCKSTEP_EACH_OF_TILE(r, v) hn::StoreU(sums[r][v], full, out + (r * out_pitch) + (v * lanes));
      return;
    }
    LOCKSTEP_EACH_OF_TILE(r, v) hn::Store(sums[r][v], full, stack[depth][r][v]);
    ++depth;
  }
}

#undef LOCKSTEP_EACH_OF_TILE

/// `rows` rows of one panel, which is `vectors` wide, in as few tiles as there are shapes for.
template <int Vectors = tile_vectors>
void multiply_rows(const Product& p, const float* a, int64_t rows, const float* panel,
                   int64_t vectors, Strided<float> out) {
  if constexpr (Vectors > 1) {
    if (vectors < Vectors) return multiply_rows<Vectors - 1>(p, a, rows, panel, vectors, out);
  }
  for (int64_t row = 0; row < rows;) {
    const int64_t left = rows - row;
    const int64_t height = left >= tile_rows && left != 8 ? tile_rows : left >= 4 ? 4 : 1;
    const auto tile = height == tile_rows ? multiply_tile<tile_rows, Vectors>
                      : height == 4       ? multiply_tile<4, Vectors>
                                          : multiply_tile<1, Vectors>;
    tile(p, a + (row * p.a.row_stride), panel, &out.at(row, 0), out.row_stride);
    row += height;
  }
}

void multiply_strip(const Product& p, int64_t row, int64_t column, const float* panel) {
  const int64_t rows = std::min(strip_rows, p.m - row);
  const int64_t width = std::min(panel_width, p.n - column);
  const int64_t pitch = round_up(width, lanes);
  const Strided<float> out = p.out.from(row, column);
  if (width == pitch && out.column_stride == 1)
    return multiply_rows(p, &p.a.at(row, 0), rows, panel, pitch / lanes, out);
  // Vectors cannot be stored to this output, so it goes through a buffer.
  HWY_ALIGN float buffer[strip_rows * panel_width];
  multiply_rows(p, &p.a.at(row, 0), rows, panel, pitch / lanes, {buffer, pitch, 1});
  copy_matrix({buffer, pitch, 1}, out, rows, width);
}

/// Kept for the next product, and aligned to a cache line.
float* room_in(Scratch& scratch, int64_t floats) {
  auto* const start = scratch.reserve(DType::float32, floats + 16).data<float>();
  return start + (-reinterpret_cast<std::uintptr_t>(start) % 64 / sizeof(float));
}

void multiply_by_panels(Product p) {
  thread_local Scratch scratch_a;
  thread_local Scratch scratch_b;
  if (p.a.column_stride != 1) {
    const int64_t pitch = round_up(p.k, 32) + 16;  // An odd number of cache lines.
    float* const dense = room_in(scratch_a, p.m * pitch);
    copy_matrix(p.a, {dense, pitch, 1}, p.m, p.k);
    p.a = {dense, pitch, 1};
  }
  float* const panels = room_in(scratch_b, p.k * std::min(block_width, round_up(p.n, lanes)));
  for (int64_t first = 0; first < p.n; first += block_width) {
    const int64_t end = std::min(first + block_width, p.n);
    const auto panel_at = [&](int64_t column) { return panels + ((column - first) * p.k); };
    for (int64_t column = first; column < end; column += panel_width) {
      const int64_t width = std::min(panel_width, end - column);
      const int64_t pitch = round_up(width, lanes);
      if (width < pitch) std::fill_n(panel_at(column), p.k * pitch, 0.0F);
      copy_matrix(p.b.from(0, column), {panel_at(column), pitch, 1}, p.k, width);
    }
    for (int64_t row = 0; row < p.m; row += strip_rows) {
      for (int64_t column = first; column < end; column += panel_width)
        multiply_strip(p, row, column, panel_at(column));
    }
  }
}

/// Roughly its time, counted in floats that are copied. To transpose one takes twice as long.
int64_t cost_of(const Product& p) {
  return (p.m * p.k * round_up(p.n, lanes) * 2 / lanes) +
         (p.a.column_stride == 1 ? 0 : 2 * p.m * p.k) +
         ((p.b.column_stride == 1 ? 1 : 2) * p.k * p.n) +
         (p.out.column_stride == 1 ? 0 : 2 * p.m * p.n);
}

// The transpose, b' a', has the same bits. It is cheaper for a few samples and a large weight.
void multiply_the_cheaper_way(const Product& p) {
  const Product transposed{
      p.n, p.m, p.k, p.b.transposed(), p.a.transposed(), p.out.transposed(), p.part_count, p.parts};
  multiply_by_panels(cost_of(transposed) < cost_of(p) ? transposed : p);
}

void multiply(const Product& p) {
  if (p.k <= 16 * run_length || p.part_count > 1) return multiply_the_cheaper_way(p);
  // A panel of so long a k would outgrow the cache, so each run is a product of its own.
  thread_local Scratch scratch;
  const Strided<float> value{room_in(scratch, p.m * p.n), p.n, 1};
  for (int64_t k = 0; k < p.k; k += run_length) {
    const int64_t length = std::min(run_length, p.k - k);
    multiply_the_cheaper_way({p.m,
                              p.n,
                              length,
                              p.a.from(0, k),
                              p.b.from(k, 0),
                              k == 0 ? p.out : value,
                              1,
                              {{{length, 0}}}});
    for (int64_t i = 0; i < p.m && k > 0; ++i) {
      for (int64_t j = 0; j < p.n; ++j) p.out.at(i, j) += value.at(i, j);
    }
  }
}

}  // namespace
}  // namespace lockstep::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace lockstep::detail {

std::span<const ProductKernel> product_kernels() {
  static const std::vector<ProductKernel> kernels = [] {
    std::vector<ProductKernel> found;
#if HWY_ARCH_X86_64
    const auto has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                          __builtin_cpu_supports("bmi2");
    if (has_avx2 && __builtin_cpu_supports("avx512vl"))
      found.push_back({"avx512", N_AVX3::multiply});
    if (has_avx2) found.push_back({"avx2", N_AVX2::multiply});
#elif HWY_ARCH_ARM_A64
    found.push_back({"neon", N_NEON::multiply});
#endif
    found.push_back({"none", multiply_plainly});
    return found;
  }();
  return kernels;
}

const ProductKernel& chosen_product_kernel() {
  static const ProductKernel chosen = [] {
    const char* const wanted = std::getenv("LOCKSTEP_VECTORS");
    std::string names;
    for (const ProductKernel& kernel : product_kernels()) {
      if (wanted == nullptr || *wanted == '\0' || kernel.name == wanted) return kernel;
      names += fmt::format("{}{}", names.empty() ? "" : ", ", kernel.name);
    }
    bad_input("LOCKSTEP_VECTORS is '{}', but on this processor it must be one of: {}", wanted,
              names);
  }();
  return chosen;
}

}  // namespace lockstep::detail
#endif

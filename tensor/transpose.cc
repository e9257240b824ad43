#include "tensor/transpose.h"

#include <algorithm>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace lockstep::detail {
namespace {

constexpr std::int64_t tile = 8;

#ifdef __x86_64__
/// Each vector takes four columns of two rows, four apart, so that no shuffle crosses its halves.
[[gnu::target("avx")]] void transpose_tiles(const float* in, std::int64_t in_pitch,
                                            std::int64_t rows, std::int64_t columns, float* out,
                                            std::int64_t out_pitch) {
  for (std::int64_t column = 0; column < columns; column += 4) {
    for (std::int64_t row = 0; row < rows; row += tile) {
      const float* const from = in + (row * in_pitch) + column;
      float* const to = out + (column * out_pitch) + row;
      const __m256 a = _mm256_loadu2_m128(from + (4 * in_pitch), from);
      const __m256 b = _mm256_loadu2_m128(from + (5 * in_pitch), from + in_pitch);
      const __m256 c = _mm256_loadu2_m128(from + (6 * in_pitch), from + (2 * in_pitch));
      const __m256 d = _mm256_loadu2_m128(from + (7 * in_pitch), from + (3 * in_pitch));
      const __m256 ab_low = _mm256_unpacklo_ps(a, b);
      const __m256 cd_low = _mm256_unpacklo_ps(c, d);
      const __m256 ab_high = _mm256_unpackhi_ps(a, b);
      const __m256 cd_high = _mm256_unpackhi_ps(c, d);
      _mm256_storeu_ps(to, _mm256_shuffle_ps(ab_low, cd_low, 0x44));
      _mm256_storeu_ps(to + out_pitch, _mm256_shuffle_ps(ab_low, cd_low, 0xEE));
      _mm256_storeu_ps(to + (2 * out_pitch), _mm256_shuffle_ps(ab_high, cd_high, 0x44));
      _mm256_storeu_ps(to + (3 * out_pitch), _mm256_shuffle_ps(ab_high, cd_high, 0xEE));
    }
  }
}
#endif

}  // namespace

void transpose(const float* in, std::int64_t in_pitch, std::int64_t rows, std::int64_t columns,
               float* out, std::int64_t out_pitch) {
  std::int64_t tiled_rows = 0;
  std::int64_t tiled_columns = 0;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx")) {
    tiled_rows = rows / tile * tile;
    tiled_columns = columns / tile * tile;
    // In squares of 32, whose lines of both matrices fit the nearest cache at any pitch.
    for (std::int64_t row = 0; row < tiled_rows; row += 32) {
      for (std::int64_t column = 0; column < tiled_columns; column += 32) {
        transpose_tiles(in + (row * in_pitch) + column, in_pitch,
                        std::min<std::int64_t>(32, tiled_rows - row),
                        std::min<std::int64_t>(32, tiled_columns - column),
                        out + (column * out_pitch) + row, out_pitch);
      }
    }
  }
#endif
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t column = row < tiled_rows ? tiled_columns : 0; column < columns; ++column) {
      out[(column * out_pitch) + row] = in[(row * in_pitch) + column];
    }
  }
}

}  // namespace lockstep::detail

#include <dlfcn.h>
#include <immintrin.h>

#include <algorithm>
#include <stdexcept>

#include <dnnl.h>

#include <lockstep/tensor/tensor.h>

#include "tensor/kernels/gemm.h"

static_assert(DNNL_CPU_RUNTIME == DNNL_RUNTIME_OMP || DNNL_CPU_RUNTIME == DNNL_RUNTIME_SEQ,
              "this oneDNN cannot be held to one thread; configure with -DLOCKSTEP_USE_ONEDNN=OFF");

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

/// out[j, i] = in[i, j], for `in` of `rows` by `columns`. A pitch is the distance between rows.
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

/// oneDNN's rounding depends on its thread count, and other cores belong to other ranks. The limit
/// is put back, since the program may use OpenMP itself. The functions are looked up so as to reach
/// whichever OpenMP library oneDNN brought.
class OneThread {
 public:
  OneThread() : before_(get_limit == nullptr ? 1 : get_limit()) {
    if (before_ != 1) set_limit(1);
  }
  ~OneThread() {
    if (before_ != 1) set_limit(before_);
  }
  OneThread(const OneThread&) = delete;
  OneThread& operator=(const OneThread&) = delete;

 private:
  static inline const auto get_limit =
      reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "omp_get_max_threads"));
  static inline const auto set_limit =
      reinterpret_cast<void (*)(int)>(dlsym(RTLD_DEFAULT, "omp_set_num_threads"));
  int before_;
};

void sgemm(std::int64_t m, std::int64_t n, std::int64_t k, const Matrix& a, const Matrix& b,
           float* out, std::int64_t out_pitch) {
  const OneThread one_thread;
  if (dnnl_sgemm(a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', m, n, k, 1.0F, a.data, a.pitch,
                 b.data, b.pitch, 0.0F, out, out_pitch) != dnnl_success) {
    throw std::runtime_error("oneDNN's matrix product failed");
  }
}

float* room_in(Tensor& scratch, std::int64_t elements) {
  if (scratch.elements() < elements) scratch = Tensor::empty({elements});
  return scratch.data();
}

/// The rows of `b` would all fall into a few sets of the cache, and halve the speed. So it is
/// copied, a strip of columns at a time.
void sgemm_in_strips(std::int64_t m, std::int64_t n, std::int64_t k, const Matrix& a,
                     const Matrix& b, float* out, std::int64_t out_pitch) {
  constexpr std::int64_t strip = 112;  // An odd number of cache lines.
  thread_local Tensor scratch;
  float* const copy = room_in(scratch, k * strip);
  for (std::int64_t first = 0; first < n; first += strip) {
    const std::int64_t width = std::min(strip, n - first);
    for (std::int64_t row = 0; row < k; ++row)
      std::copy_n(b.data + (row * b.pitch) + first, width, copy + (row * strip));
    sgemm(m, width, k, a, {copy, strip, false}, out + first, out_pitch);
  }
}

}  // namespace

// oneDNN would spend up to half of a micro-batch's products on unlucky layouts, so it is handed
// better ones. The choice rests on shapes and pitches alone.
void gemm(std::int64_t m, std::int64_t n, std::int64_t k, const Matrix& a, const Matrix& b,
          float* out, std::int64_t out_pitch) {
  thread_local Tensor turned;
  if (!a.transposed && b.transposed && m >= 8 && m <= 64 && k >= 64) {
    // Forward, as out' = b' a', so that it rearranges the few samples and not the weights.
    sgemm(n, m, k, {b.data, b.pitch, false}, {a.data, a.pitch, true}, room_in(turned, n * m), m);
    transpose(turned.data(), m, n, m, out, out_pitch);
  } else if (a.transposed && !b.transposed && k <= 256 && n >= 512) {
    // The gradient of a wide layer's weights.
    transpose(a.data, a.pitch, k, m, room_in(turned, m * k), k);
    gemm(m, n, k, {turned.data(), k, false}, b, out, out_pitch);
  } else if (!b.transposed && b.pitch % 512 == 0 && m >= 16 && k >= 64) {
    sgemm_in_strips(m, n, k, a, b, out, out_pitch);
  } else {
    sgemm(m, n, k, a, b, out, out_pitch);
  }
}

}  // namespace lockstep::detail

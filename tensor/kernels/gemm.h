// The one call into a matrix library. The build picks gemm_onednn.cc or gemm_eigen.cc.
#pragma once

#include <cstdint>

namespace lockstep::detail {

/// A matrix whose rows, or if `transposed` its columns, are dense and `pitch` elements apart.
struct Matrix {
  const float* data;
  std::int64_t pitch;
  bool transposed;
};

/// out[m, n] = a[m, k] b[k, n], on this thread alone. No length is 0, and `out` is not read.
void gemm(std::int64_t m, std::int64_t n, std::int64_t k, const Matrix& a, const Matrix& b,
          float* out, std::int64_t out_pitch);

}  // namespace lockstep::detail

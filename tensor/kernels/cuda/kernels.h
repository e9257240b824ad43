// The operations that are more than a `map`, on the GPU. Their arguments have been checked, and
// they only queue their work.
#pragma once

#include <lockstep/tensor/elementwise.h>

#include "tensor/kernels/gemm.h"
#include "tensor/kernels/rules.h"

namespace lockstep::detail::gpu {

/// `walk` is over `out` and then `in`.
void convert(const Walk& walk, const View& out, const ConstView& in);

/// `value` is one element of that dtype, on the host.
void fill(const View& out, const ConstView& value);

/// `indices` may be on either device. Those on the GPU have not been checked.
void take_rows(const ConstView& in, const ConstView& indices, const View& out);
void one_hot(const ConstView& labels, const View& out);

enum class Fold : std::uint8_t { sum, norm, min, max };

/// `out` is packed, [before, after]. The order of additions depends on `around` alone.
void reduce(Fold fold, const float* in, const Around& around, float* out);
void argmax(const float* in, const Around& around, std::int64_t* out);

/// As `detail::gemm`, by cuBLAS.
void gemm(std::int64_t m, std::int64_t n, std::int64_t k, const Matrix& a, const Matrix& b,
          float* out, std::int64_t out_pitch);

}  // namespace lockstep::detail::gpu

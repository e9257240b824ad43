#include "tensor/kernels/cuda/kernels.h"

namespace lockstep::detail::gpu {

void gemm(std::int64_t /*m*/, std::int64_t /*n*/, std::int64_t /*k*/, const Matrix& /*a*/,
          const Matrix& /*b*/, float* /*out*/, std::int64_t /*out_pitch*/) {
  refuse_launch();
}

}  // namespace lockstep::detail::gpu

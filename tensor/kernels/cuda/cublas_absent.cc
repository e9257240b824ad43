#include "tensor/kernels/cuda/kernels.h"

namespace lockstep::detail::gpu {

bool multiply_with_cublas(const Product& /*product*/) { return false; }

}  // namespace lockstep::detail::gpu

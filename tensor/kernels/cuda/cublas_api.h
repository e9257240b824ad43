// The functions of cuBLAS that Lockstep calls.
#pragma once

#include <cublas_v2.h>

#include "base/gpu/library.h"

namespace lockstep::detail::gpu {

struct CublasApi {
  Library library{"libcublas.so." + std::to_string(CUBLAS_VER_MAJOR)};

  LOCKSTEP_IMPORT(cublasGetStatusString);
  LOCKSTEP_IMPORT(cublasCreate_v2);
  LOCKSTEP_IMPORT(cublasSetStream_v2);
  LOCKSTEP_IMPORT(cublasSetMathMode);
  LOCKSTEP_IMPORT(cublasSgemm_v2);
};

}  // namespace lockstep::detail::gpu

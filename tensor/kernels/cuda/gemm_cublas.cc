#include <cstdlib>
#include <mutex>
#include <utility>

#include <lockstep/base/gpu.h>

#include "base/errors.h"
#include "tensor/kernels/cuda/cublas_api.h"
#include "tensor/kernels/cuda/kernels.h"

namespace lockstep::detail::gpu {
namespace {

int as_int(std::int64_t length) {
  if (!std::in_range<int>(length)) bad_argument("cuBLAS cannot take a length of {}", length);
  return static_cast<int>(length);
}

/// These variables let cuBLAS multiply in a shorter format, whatever its math mode says.
CublasApi load_with_true_float32() {
  for (const char* name : {"NVIDIA_TF32_OVERRIDE", "CUBLAS_EMULATE_SINGLE_PRECISION"}) {
    if (std::getenv(name) != nullptr) setenv(name, "0", 1);
  }
  return {};
}

/// One handle on one stream, which is what cuBLAS needs to give the same bits every time.
class Cublas {
 public:
  Cublas() {
    if (const auto& problem = api_.library.problem()) {
      bad_input("cuBLAS cannot be loaded ({}); install it, or add its folder to LD_LIBRARY_PATH",
                *problem);
    }
    check(api_.cublasCreate_v2(&handle_), "cublasCreate");
    check(api_.cublasSetStream_v2(handle_, static_cast<cudaStream_t>(handle_of(Stream::compute))),
          "cublasSetStream");
    // Which keeps every bit of a float32, unlike TF32.
    check(api_.cublasSetMathMode(handle_, CUBLAS_DEFAULT_MATH), "cublasSetMathMode");
  }

  /// cuBLAS is column-major, so it sees every matrix transposed, and is asked for out' = b' a'.
  void gemm(int m, int n, int k, const Matrix& a, const Matrix& b, float* out, int out_pitch) {
    const auto operation = [](const Matrix& x) { return x.transposed ? CUBLAS_OP_T : CUBLAS_OP_N; };
    const float one = 1;
    const float zero = 0;
    const std::scoped_lock lock(mutex_);
    check(api_.cublasSgemm_v2(handle_, operation(b), operation(a), n, m, k, &one, b.data,
                              as_int(b.pitch), a.data, as_int(a.pitch), &zero, out, out_pitch),
          "cublasSgemm");
  }

 private:
  void check(cublasStatus_t status, const char* call) const {
    if (status == CUBLAS_STATUS_SUCCESS) return;
    throw_error(ErrorKind::gpu, "cuBLAS failed in {}: {}", call,
                api_.cublasGetStatusString(status));
  }

  CublasApi api_ = load_with_true_float32();
  cublasHandle_t handle_ = nullptr;
  std::mutex mutex_;  ///< Guards every use of `handle_`.
};

}  // namespace

void gemm(std::int64_t m, std::int64_t n, std::int64_t k, const Matrix& a, const Matrix& b,
          float* out, std::int64_t out_pitch) {
  use_gpu();
  static auto& cublas = *new Cublas;
  cublas.gemm(as_int(m), as_int(n), as_int(k), a, b, out, as_int(out_pitch));
}

}  // namespace lockstep::detail::gpu

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <utility>

#include <lockstep/base/gpu.h>

#include "base/errors.h"
#include "tensor/kernels/cuda/cublas_api.h"
#include "tensor/kernels/cuda/kernels.h"

namespace lockstep::detail::gpu {
namespace {

/// A matrix whose rows, or else its columns, are dense and `pitch` elements apart.
struct Pitched {
  cublasOperation_t operation;
  int pitch;
};

template <class Float>
std::optional<Pitched> as_pitched(const Strided<Float>& x, std::int64_t rows,
                                  std::int64_t columns) {
  const std::int64_t row_pitch = rows == 1 ? columns : x.row_stride;
  if (x.column_stride == 1 && row_pitch >= columns && std::in_range<int>(row_pitch))
    return Pitched{CUBLAS_OP_N, static_cast<int>(row_pitch)};
  const std::int64_t column_pitch = columns == 1 ? rows : x.column_stride;
  if (x.row_stride == 1 && column_pitch >= rows && std::in_range<int>(column_pitch))
    return Pitched{CUBLAS_OP_T, static_cast<int>(column_pitch)};
  return std::nullopt;
}

/// These variables let cuBLAS multiply in a shorter format, whatever its math mode says.
CublasApi load_with_true_float32() {
  for (const char* name : {"NVIDIA_TF32_OVERRIDE", "CUBLAS_EMULATE_SINGLE_PRECISION"}) {
    if (std::getenv(name) != nullptr) setenv(name, "0", 1);
  }
  return {};
}

/// One handle on one stream, which is what cuBLAS needs to give the same bits every time.
struct Cublas {
  Cublas() {
    if (const auto& problem = api.library.problem()) {
      bad_input("cuBLAS cannot be loaded ({}); install it, or add its folder to LD_LIBRARY_PATH",
                *problem);
    }
    check(api.cublasCreate_v2(&handle), "cublasCreate");
    check(api.cublasSetStream_v2(handle, static_cast<cudaStream_t>(handle_of(Stream::compute))),
          "cublasSetStream");
    // This mode keeps every bit of a float32, unlike TF32.
    check(api.cublasSetMathMode(handle, CUBLAS_DEFAULT_MATH), "cublasSetMathMode");
  }

  void check(cublasStatus_t status, const char* call) const {
    if (status == CUBLAS_STATUS_SUCCESS) return;
    throw_error(ErrorKind::gpu, "cuBLAS failed in {}: {}", call, api.cublasGetStatusString(status));
  }

  CublasApi api = load_with_true_float32();
  cublasHandle_t handle = nullptr;
  std::mutex mutex;  ///< Guards every use of `handle`.
};

}  // namespace

bool multiply_with_cublas(const Product& p) {
  const auto a = as_pitched(p.a, p.m, p.k);
  const auto b = as_pitched(p.b, p.k, p.n);
  const auto out = as_pitched(p.out, p.m, p.n);
  if (!a || !b || !out || out->operation != CUBLAS_OP_N ||
      !std::in_range<int>(std::max({p.m, p.n, p.k})))
    return false;
  use_gpu();
  static auto& cublas = *new Cublas;
  const float one = 1;
  const float zero = 0;
  const std::scoped_lock lock(cublas.mutex);
  // cuBLAS is column-major, so it sees every matrix transposed, and is asked for out' = b' a'.
  const cublasStatus_t status =
      cublas.api.cublasSgemm_v2(cublas.handle, b->operation, a->operation, static_cast<int>(p.n),
                                static_cast<int>(p.m), static_cast<int>(p.k), &one, p.b.data,
                                b->pitch, p.a.data, a->pitch, &zero, p.out.data, out->pitch);
  cublas.check(status, "cublasSgemm");
  return true;
}

}  // namespace lockstep::detail::gpu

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
  const auto pitch_of = [](std::int64_t lines, std::int64_t apart, std::int64_t length) {
    const std::int64_t pitch = lines == 1 ? length : apart;
    return pitch >= length && std::in_range<int>(pitch) ? static_cast<int>(pitch) : 0;
  };
  if (const int pitch = pitch_of(rows, x.row_stride, columns); pitch > 0 && x.column_stride == 1)
    return Pitched{CUBLAS_OP_N, pitch};
  if (const int pitch = pitch_of(columns, x.column_stride, rows); pitch > 0 && x.row_stride == 1)
    return Pitched{CUBLAS_OP_T, pitch};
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
  void multiply(const Product& p, const Pitched& a, const Pitched& b, const Pitched& out) {
    const float one = 1;
    const float zero = 0;
    const std::scoped_lock lock(mutex_);
    check(api_.cublasSgemm_v2(handle_, b.operation, a.operation, static_cast<int>(p.n),
                              static_cast<int>(p.m), static_cast<int>(p.k), &one, p.b.data, b.pitch,
                              p.a.data, a.pitch, &zero, p.out.data, out.pitch),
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

bool multiply_with_cublas(const Product& p) {
  const auto a = as_pitched(p.a, p.m, p.k);
  const auto b = as_pitched(p.b, p.k, p.n);
  const auto out = as_pitched(p.out, p.m, p.n);
  if (!a || !b || !out || out->operation != CUBLAS_OP_N ||
      !std::in_range<int>(std::max({p.m, p.n, p.k})))
    return false;
  use_gpu();
  static auto& cublas = *new Cublas;
  cublas.multiply(p, *a, *b, *out);
  return true;
}

}  // namespace lockstep::detail::gpu

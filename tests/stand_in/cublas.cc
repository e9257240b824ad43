// The functions of cuBLAS.
#include <algorithm>
#include <bit>
#include <cstdlib>
#include <vector>

#include <Eigen/Core>
#include <cublas_v2.h>

#include "tests/stand_in/device.h"

struct cublasContext {
  cudaStream_t stream = nullptr;
  bool uses_tf32 = false;
};

namespace {

using namespace stand_in;
using Stored = Eigen::Map<Eigen::MatrixXf, Eigen::Unaligned, Eigen::OuterStride<>>;

/// Column-major, as it lies in memory.
struct Operand {
  Operand(const float* first, cublasOperation_t operation, int m, int n, int leading)
      : data(first),
        transposed(operation != CUBLAS_OP_N),
        rows(transposed ? n : m),
        columns(transposed ? m : n),
        pitch(leading) {
    require(pitch >= std::max(rows, 1), "a leading dimension is less than the number of rows");
  }

  Stored stored() const {
    const std::size_t extent = (static_cast<std::size_t>(columns - 1) * pitch) + rows;
    return {reinterpret_cast<float*>(backing(data, extent * sizeof(float))), rows, columns, pitch};
  }

  Eigen::MatrixXf value(bool as_tf32) const {
    Eigen::MatrixXf x = transposed ? Eigen::MatrixXf(stored().transpose()) : stored();
    if (as_tf32) {
      // It has 13 bits fewer than float32.
      for (float& element : x.reshaped())
        element = std::bit_cast<float>(std::bit_cast<std::uint32_t>(element) >> 13 << 13);
    }
    return x;
  }

  int alignment() const { return std::countr_zero(reinterpret_cast<std::uintptr_t>(data) | 256); }

  const float* data;
  bool transposed;
  int rows;
  int columns;
  int pitch;
};

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

const char* cublasGetStatusString(cublasStatus_t /*status*/) { return "an injected error"; }

cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) {
  const Call call(__func__);
  use_device();
  static auto& all = *new std::vector<cublasHandle_t>;  // There is no cublasDestroy here.
  const char* const forced = std::getenv("NVIDIA_TF32_OVERRIDE");
  *handle = all.emplace_back(new cublasContext{.uses_tf32 = forced != nullptr && *forced != '0'});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t /*handle*/, cublasMath_t mode) {
  require(mode == CUBLAS_DEFAULT_MATH || mode == CUBLAS_PEDANTIC_MATH, "that is not true float32");
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSgemm_v2(cublasHandle_t handle, cublasOperation_t a_operation,
                              cublasOperation_t b_operation, int m, int n, int k,
                              const float* alpha, const float* a_data, int a_pitch,
                              const float* b_data, int b_pitch, const float* beta, float* c_data,
                              int c_pitch) {
  const Call call(__func__);
  count(&Counts::launches);
  if (call.fails()) return CUBLAS_STATUS_EXECUTION_FAILED;
  require(*alpha == 1 && *beta == 0 && m > 0 && n > 0 && k > 0, "only a plain product is modelled");
  const Operand a(a_data, a_operation, m, k, a_pitch);
  const Operand b(b_data, b_operation, k, n, b_pitch);
  const Operand c(c_data, CUBLAS_OP_N, m, n, c_pitch);
  queue(handle->stream, [=] {
    // cuBLAS picks its algorithm by alignment too, so here that changes the rounding.
    const int head = k * (a.alignment() + b.alignment() + c.alignment()) / 25;
    const Eigen::MatrixXf left = a.value(handle->uses_tf32);
    const Eigen::MatrixXf right = b.value(handle->uses_tf32);
    Eigen::MatrixXf product = left.leftCols(head) * right.topRows(head);
    product += left.rightCols(k - head) * right.bottomRows(k - head);
    c.stored() = product;
    return true;
  });
  return CUBLAS_STATUS_SUCCESS;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)

#define EIGEN_DONT_PARALLELIZE
#include <Eigen/Core>

#include "tensor/kernels/gemm.h"

namespace lockstep::detail {
namespace {

using Rows = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

template <class Plain>
using Pitched = Eigen::Map<Plain, Eigen::Unaligned, Eigen::OuterStride<>>;

template <class Use>
void with_matrix(const Matrix& matrix, std::int64_t rows, std::int64_t columns, Use use) {
  if (matrix.transposed) {
    use(Pitched<const Eigen::MatrixXf>(matrix.data, rows, columns, matrix.pitch));
  } else {
    use(Pitched<const Rows>(matrix.data, rows, columns, matrix.pitch));
  }
}

}  // namespace

void gemm(std::int64_t m, std::int64_t n, std::int64_t k, const Matrix& a, const Matrix& b,
          float* out, std::int64_t out_pitch) {
  Pitched<Rows> product(out, m, n, out_pitch);
  with_matrix(a, m, k, [&](const auto& left) {
    with_matrix(b, k, n, [&](const auto& right) { product.noalias() = left * right; });
  });
}

}  // namespace lockstep::detail

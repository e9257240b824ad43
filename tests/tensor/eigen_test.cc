#include <lockstep/tensor/eigen.h>
#include <lockstep/tensor/ops.h>

#include "tests/support/expect.h"
#include "tests/support/values.h"

namespace lockstep::testing {
namespace {

using RowMajor = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

template <class Matrix>
Matrix one_to_six() {
  Matrix matrix(2, 3);
  matrix << 1, 2, 3, 4, 5, 6;
  return matrix;
}

TEST(EigenArrays, TensorFunctionsSeeRowsAndColumnsInEitherOrderOfStorage) {
  const auto by_column = one_to_six<Eigen::MatrixXf>();
  const auto by_row = one_to_six<RowMajor>();
  EXPECT_THAT(values_of(clone(by_column)), ElementsAre(1, 2, 3, 4, 5, 6));
  EXPECT_TRUE(equal(by_column, by_row));
  EXPECT_THAT(values_of(matmul(by_row, by_column.transpose())), ElementsAre(14, 32, 32, 77));
  EXPECT_THAT(values_of(clone(by_column.row(1))), ElementsAre(4, 5, 6));
  EXPECT_THAT(values_of(clone(by_row.block(0, 1, 2, 2))), ElementsAre(2, 3, 5, 6));
}

TEST(EigenArrays, TensorFunctionsWriteToThem) {
  Eigen::MatrixXf matrix = Eigen::MatrixXf::Zero(2, 3);
  copy(Tensor::of({2, 3}, {1, 2, 3, 4, 5, 6}), matrix);
  EXPECT_EQ(matrix, one_to_six<Eigen::MatrixXf>());
  fill(matrix.row(0), 9);
  EXPECT_EQ(matrix.sum(), 27 + 15);
}

TEST(EigenArrays, AViewMapsToEigenWithoutACopy) {
  Tensor x = Tensor::of({2, 3}, {1, 2, 3, 4, 5, 6});
  EXPECT_EQ(as_eigen(x).data(), x.data());
  EXPECT_EQ(as_eigen(x), one_to_six<RowMajor>());
  EXPECT_EQ(as_eigen(x.transpose()), one_to_six<RowMajor>().transpose());
  as_eigen(x.select(1, 0)) *= 10;
  EXPECT_THAT(values_of(x), ElementsAre(10, 2, 3, 40, 5, 6));
  EXPECT_TRUE(refuses([&] { as_eigen(x.reshape({1, 2, 3})); }, {"one or two axes", "[1, 2, 3]"}));
  EXPECT_TRUE(refuses([&] { as_eigen<double>(x); }, {"float64", "float32"}));
}

LOCKSTEP_TEST(EigenArrays, CollectivesTakeThePackedOnes, 2) {
  auto matrix = one_to_six<Eigen::MatrixXd>();
  world.all_reduce(matrix);
  EXPECT_EQ(matrix, 2 * one_to_six<Eigen::MatrixXd>());

  const Eigen::Vector3i own = Eigen::Vector3i::Constant(world.rank());
  Eigen::VectorXi all(6);
  world.all_gather(own, all);
  EXPECT_EQ(all, Eigen::VectorXi({{0, 0, 0, 1, 1, 1}}));

  world.all_reduce(matrix.col(2));
  EXPECT_EQ(matrix(1, 2), 24);
  EXPECT_TRUE(refuses([&] { world.all_reduce(matrix.row(0)); }, {"packed"}));
}

}  // namespace
}  // namespace lockstep::testing

#include <cmath>
#include <filesystem>

#include <rapidcheck.h>

#include "tests/support/expect.h"
#include "tests/support/values.h"

namespace lockstep::testing {
namespace {

double worst_error(const ConstView& a, const ConstView& b, const ConstView& product) {
  const std::vector<double> left = values_of(a);
  const std::vector<double> right = values_of(b);
  const std::int64_t depth = a.shape()[1];
  const std::int64_t columns = b.shape()[1];
  double worst = 0;
  for (std::int64_t i = 0; i < a.shape()[0]; ++i) {
    for (std::int64_t j = 0; j < columns; ++j) {
      double exact = 0;
      for (std::int64_t k = 0; k < depth; ++k)
        exact += left[(i * depth) + k] * right[(k * columns) + j];
      const double error = std::abs(product.at({i, j}) - exact);
      if (!(error <= worst)) worst = std::isnan(error) ? 1e9 : error;
    }
  }
  return worst;
}

/// A matrix in one of four layouts: packed, transposed, with gaps after rows, or after elements.
View laid_out(Tensor& room, std::int64_t rows, std::int64_t columns, int layout) {
  const std::array<Shape, 4> shapes{
      {{rows, columns}, {columns, rows}, {rows, columns + 3}, {rows, columns, 2}}};
  room = random_tensor(shapes.at(layout), rows + (7 * columns));
  if (layout == 1) return room.transpose();
  return layout == 3 ? room.select(2, 1) : room.slice(1, 0, columns);
}

TEST(Matmul, MatchesFloat64InEveryLayout) {
  EXPECT_PROPERTY([] {
    const auto length = [] { return *rc::gen::inRange<std::int64_t>(0, 20); };
    const auto layout = [] { return *rc::gen::element(0, 1, 2, 3); };
    const std::array<std::int64_t, 3> size{length(), length(), length()};
    std::array<Tensor, 3> room;
    const View a = laid_out(room[0], size[0], size[1], layout());
    const View b = laid_out(room[1], size[1], size[2], layout());
    const View out = fill(laid_out(room[2], size[0], size[2], layout()), std::nan(""));
    RC_ASSERT(worst_error(a, b, matmul(a, b, out)) < 1e-4);
  });
}

TEST(Matmul, MatchesFloat64ForAFewRowsTimesAWideLayer) {
  const Tensor weights = random_tensor({131, 300}, 1);
  for (const std::int64_t rows : {7, 8, 33, 64, 65}) {
    std::array<Tensor, 2> room;
    const View x = laid_out(room[0], rows, 300, 2);
    const View out = laid_out(room[1], rows, 131, 2);
    EXPECT_LT(worst_error(x, weights.transpose(), matmul(x, weights.transpose(), out)), 1e-4);
  }
}

TEST(Matmul, MatchesFloat64InTheBackwardPassOfAWideLayer) {
  const Tensor wide = random_tensor({67, 512}, 1);
  for (const int layout : {0, 1, 2}) {
    for (const std::int64_t columns : {512, 500}) {
      std::array<Tensor, 2> room;
      const View a = laid_out(room[0], 19, 67, layout);
      const ConstView b = wide.slice(1, 0, columns);
      EXPECT_LT(worst_error(a, b, matmul(a, b, laid_out(room[1], 19, columns, 2))), 1e-4);
    }
  }
}

TEST(Matmul, ReadsABroadcastOperand) {
  const Tensor row = Tensor::of({2}, {1, 2});
  EXPECT_THAT(values_of(matmul(row.view().broadcast_to({2, 2}), row.reshape({2, 1}))),
              ElementsAre(5, 5));
}

TEST(Matmul, StartsNoThread) {
  const auto threads = [] {
    return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/task"));
  };
  const auto before = threads();
  const Tensor x = Tensor::ones({600, 600});
  EXPECT_EQ(matmul(x, x).at({599, 0}), 600);
  EXPECT_EQ(threads(), before);
}

TEST(Matmul, RefusesShapesThatDoNotFit) {
  Tensor a = Tensor::zeros({2, 3});
  Tensor square = Tensor::zeros({2, 2});
  EXPECT_TRUE(refuses([&] { matmul(a, square); }, {"[2, 3] and [2, 2]"}));
  EXPECT_TRUE(refuses([&] { matmul(a, a.select(0, 0)); }, {"[2, 3] and [3]"}));
  EXPECT_TRUE(refuses([&] { matmul(square, square, a); }, {"[2, 2] and [2, 2]", "[2, 3]"}));
  EXPECT_TRUE(refuses([&] { matmul(square, a, a); }, {"in place"}));
}

TEST(Matmul, RefusesOptionsThatDoNotFit) {
  const Tensor a = Tensor::zeros({2, 3});
  Tensor out = Tensor::empty({2, 2});
  const auto refuses_options = [&](const MatmulOptions& options, const Phrases& phrases) {
    return refuses([&] { matmul(a, a.transpose(), out, options); }, phrases);
  };
  using List = std::vector<std::int64_t>;
  for (const List& ends : {List{1, 4}, List{2}, List{2, 1, 3}, List{-1, 3}, List(9, 3)})
    EXPECT_TRUE(refuses_options({.ends = ends}, {"at most 8", "k of 3"}));
  EXPECT_TRUE(refuses_options({.bias = a.select(0, 0)}, {"[2, 2]", "bias of shape [3]"}));
  EXPECT_TRUE(refuses_options({.bias = a.select(1, 0)}, {"not packed"}));
  EXPECT_TRUE(refuses_options({.bias = out.select(0, 0)}, {"in place"}));
  EXPECT_TRUE(refuses_options(
      {.bias = a.select(0, 0).slice(0, 0, 2), .sparse = MatmulOptions::Factor::a}, {"sparse"}));
}

TEST(Matmul, ANestedMatrixIsReadInPlaceAndOnlyWithinItsArray) {
  Tensor signal = Tensor::arange(5);
  const Tensor filter = Tensor::of({3, 1}, {100, 10, 1});
  Tensor out = Tensor::empty({3, 1});
  // Its rows are the windows of three elements, each read backward.
  NestedMatrix windows{signal, {{1, 1, 3}, {0, 0, 1}}, {{1, 1, 3}, {0, 0, -1}}, 2};
  EXPECT_THAT(values_of(matmul_nested(windows, filter, out)), ElementsAre(210, 321, 432));
  EXPECT_TRUE(
      refuses([&] { matmul_nested(windows, filter, signal.slice(0, 0, 3).reshape({3, 1})); },
              {"in place"}));
  for (const int first : {1, 3}) {
    windows.first = first;
    EXPECT_TRUE(refuses([&] { matmul_nested(windows, filter, out); }, {"not within shape [5]"}));
  }
}

TEST(Matmul, FurtherAxesCountMatricesAndAreBroadcast) {
  const Tensor a = random_tensor({2, 1, 3, 5}, 1);
  const Tensor b = random_tensor({6, 4, 5}, 2);
  const ConstView strided = b.slice(0, 0, 6).slice(0, 1, 6, 2).transpose(1, 2);
  const Tensor product = matmul(a, strided);
  ASSERT_EQ(product.shape(), (Shape{2, 3, 3, 4}));
  for (const int i : {0, 1}) {
    for (const int j : {0, 1, 2}) {
      EXPECT_TRUE(equal(product.select(0, i).select(0, j),
                        matmul(a.select(0, i).select(0, 0), b.select(0, 1 + (2 * j)).transpose())));
    }
  }
  EXPECT_TRUE(refuses([&] { matmul(Tensor::zeros({2, 3, 5}), strided); }, {"[2]", "[3]"}));
}

}  // namespace
}  // namespace lockstep::testing

// The kernels against docs/arithmetic.md, bit for bit.
#include <cmath>

#include "tensor/kernels/product.h"
#include "tests/support/expect.h"
#include "tests/support/products.h"

namespace lockstep::testing {
namespace {

using Ends = std::span<const std::int64_t>;

/// One element, as the manual words it.
float element_by_the_rules(const ConstView& a, const ConstView& b, std::int64_t begin, Ends ends) {
  if (ends.size() > 1) {
    const std::size_t left = (ends.size() + 1) / 2;
    return element_by_the_rules(a, b, begin, ends.first(left)) +
           element_by_the_rules(a, b, ends[left - 1], ends.subspan(left));
  }
  float total = 0;
  for (std::int64_t first = begin; first < ends[0]; first += 256) {
    float run = 0;
    for (std::int64_t k = first; k < std::min(first + 256, ends[0]); ++k)
      run = std::fma(a.at({k}), b.at({k}), run);
    total = first == begin ? run : total + run;
  }
  return total;
}

TEST(Kernels, AProductFollowsTheRules) {
  for (ProductCase one : product_cases()) {
    one.m = std::min<std::int64_t>(one.m, 2);
    one.n = std::min<std::int64_t>(one.n, 7);
    const std::string found = one.hash_on(Device::cpu);
    one.multiply = [](const ConstView& a, const ConstView& b, Ends ends, const View& out) {
      for (std::int64_t i = 0; i < out.shape()[0]; ++i) {
        for (std::int64_t j = 0; j < out.shape()[1]; ++j)
          out.at({i, j}) = element_by_the_rules(a.select(0, i), b.select(1, j), 0, ends);
      }
    };
    ASSERT_EQ(found, one.hash_on(Device::cpu)) << one.m << " x " << one.k << " x " << one.n;
  }
}

auto multiply_with(detail::VectorSet vectors) {
  return [vectors](const ConstView& a, const ConstView& b, Ends ends, const View& out) {
    detail::multiply_on_cpu(detail::describe_product(a, b, ends, out), vectors);
  };
}

TEST(Kernels, EveryVectorWidthHereEqualsTheReference) {
  const auto all = detail::available_vectors();
  if (all.size() == 1) GTEST_SKIP() << "this processor has no fused multiply-add";
  for (ProductCase one : product_cases()) {
    one.multiply = multiply_with(detail::VectorSet::none);
    const std::string expected = one.hash_on(Device::cpu);
    for (const detail::VectorSet vectors : all.first(all.size() - 1)) {
      one.multiply = multiply_with(vectors);
      ASSERT_EQ(one.hash_on(Device::cpu), expected)
          << detail::name_of(vectors) << ", " << one.m << " x " << one.k << " x " << one.n
          << ", layouts " << one.layouts;
    }
  }
}

/// Mostly zeros, of both signs.
Tensor thinned(const Tensor& x) {
  Tensor draws = random_tensor(x.shape(), 3);
  map([](float value, float draw) { return draw > 2 ? value : value * 0; }, draws, x, draws);
  return draws;
}

TEST(Kernels, NestedIndicesZerosLeftOutAndABiasChangeNoBit) {
  using Factor = detail::Product::Factor;
  // The 3 x 3 patches of 12 x 12 images, as the rows of `a` or as its columns.
  for (const std::uint32_t channels : {1U, 16U, 48U}) {
    for (const std::uint32_t images : {1U, 11U}) {
      for (const int variant : {0, 1, 2, 3, 4, 5}) {
        const auto sparse = static_cast<Factor>(variant % 3);
        const std::int64_t c = channels;
        NestedIndex rows{{images, 10, 10}, {144 * c, 12 * c, c}};
        NestedIndex columns{{3, 3, channels}, {12 * c, c, 1}};
        if (sparse == Factor::b || variant == 3) std::swap(rows, columns);
        const std::int64_t k = columns.count();
        // Tiny products round to zeros of both signs.
        Tensor pixels = random_tensor({144 * c * images}, 1) * (variant > 3 ? 0x1p-100F : 1);
        Tensor b = random_tensor({k, channels == 1 ? 5 : 32}, 2) * (variant > 3 ? 0x1p-52F : 1);
        if (sparse == Factor::a) pixels = thinned(pixels);
        if (sparse == Factor::b) b = thinned(b);
        const Tensor bias = random_tensor({b.shape()[1]}, 4);
        const std::vector ends =
            sparse == Factor::a ? std::vector{k} : std::vector{k / 3, k / 3, k};

        Tensor a = Tensor::empty({rows.count(), k});
        for (std::int64_t i = 0; i < a.elements(); ++i)
          a.data()[i] = pixels.data()[rows.offset(i / k) + columns.offset(i % k)];
        Tensor expected = Tensor::empty({rows.count(), b.shape()[1]});
        matmul(a, b, expected, {.ends = ends});
        expected += sparse == Factor::neither ? bias.clone() : Tensor::zeros(bias.shape());

        for (const detail::VectorSet vectors : detail::available_vectors()) {
          Tensor out = Tensor::full(expected.shape(), 7);
          detail::Product product = detail::describe_product(a, b, ends, out);
          product.a.data = pixels.data();
          product.bias = sparse == Factor::neither ? bias.data() : nullptr;
          product.is_nested = true;
          product.a_rows = rows;
          product.a_columns = columns;
          product.sparse = sparse;
          detail::multiply_on_cpu(product, vectors);
          ASSERT_EQ(fingerprint(out), fingerprint(expected))
              << detail::name_of(vectors) << ", " << channels << " channels, " << images
              << " images, " << variant;
        }
      }
    }
  }
}

TEST(Kernels, TheReferenceRoundsOnceWhereDoublePrecisionWouldRoundTwice) {
  // The exact sum is just below halfway between two floats, and a double is exactly halfway.
  const Tensor a = Tensor::of({1, 2}, {1 + 0x1p-23, 1 + 0x1p-23});
  const Tensor b = Tensor::of({2, 1}, {1, 0x1p-24 * (1 - 0x1p-23)});
  Tensor out = Tensor::empty({1, 1});
  multiply_with(detail::VectorSet::none)(a, b, {}, out);
  EXPECT_EQ(out.at({0, 0}), 1 + 0x1p-23F);
  EXPECT_NE(static_cast<float>((double{a.at({0, 1})} * b.at({1, 0})) + a.at({0, 0})), 1 + 0x1p-23F);
}

float sum_by_the_rules(const std::vector<double>& values) {
  std::vector<double> totals;
  for (std::size_t first = 0; first < values.size(); first += 256) {
    std::array<float, 16> lanes{};
    for (std::size_t i = first; i < std::min(first + 256, values.size()); ++i)
      lanes.at(i % 16) += static_cast<float>(values[i]);
    for (std::size_t half = 8; half > 0; half /= 2) {
      for (std::size_t i = 0; i < half; ++i) lanes.at(i) += lanes.at(i + half);
    }
    totals.push_back(lanes[0]);
  }
  return totals.size() == 1 ? static_cast<float>(totals[0]) : sum_by_the_rules(totals);
}

TEST(Kernels, SumsAndNormsFollowTheRulesAlongAnyAxis) {
  for (const std::int64_t length : {1, 10, 16, 255, 256, 257, 1000, 66000}) {
    const Tensor x = random_tensor({length, length > 1000 ? 2 : 19}, 1);
    const Tensor down = sum(x, 0);
    const Tensor across = sum(x.transpose(), 1);
    for (std::int64_t j = 0; j < x.shape()[1]; ++j) {
      const ConstView line = x.select(1, j);
      EXPECT_EQ(down.at({j}), sum_by_the_rules(values_of(line))) << length;
      EXPECT_EQ(across.at({j}), down.at({j})) << length;
      EXPECT_EQ(norm(line), std::sqrt(sum_by_the_rules(values_of(line * line)))) << length;
    }
  }
}

}  // namespace
}  // namespace lockstep::testing

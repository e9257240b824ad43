// Every operation on the GPU, against the same on the CPU.
#include <cmath>
#include <functional>

#include <lockstep/lockstep.h>

#include "tensor/kernels/cuda/kernels.h"
#include "tests/support/expect.h"
#include "tests/support/products.h"

namespace lockstep::testing {
namespace {

constexpr Device gpu = Device::cuda;
constexpr std::array every_dtype{DType::uint8,   DType::int8,     DType::int32,   DType::int64,
                                 DType::float16, DType::bfloat16, DType::float32, DType::float64};

/// Whether `compute` gives the same values on both devices.
::testing::AssertionResult agrees(const std::function<Tensor(Device)>& compute) {
  const Tensor expected = compute(Device::cpu);
  const Tensor actual = compute(gpu);
  if (actual.device() != gpu || actual.dtype() != expected.dtype() ||
      actual.shape() != expected.shape()) {
    return ::testing::AssertionFailure() << "another device, dtype or shape";
  }
  const std::vector<double> want = values_of(expected);
  const std::vector<double> got = values_of(actual);
  for (std::size_t i = 0; i < want.size(); ++i) {
    if (got[i] == want[i] || (std::isnan(got[i]) && std::isnan(want[i]))) continue;
    return ::testing::AssertionFailure()
           << "element " << i << " is " << got[i] << ", not " << want[i];
  }
  return ::testing::AssertionSuccess();
}

Tensor random_on(Device device, const Shape& shape, std::uint64_t seed = 1) {
  return random_tensor(shape, seed).to(device);
}

TEST(Tensors, ArithmeticRoundsAsOnTheCpuInAnyLayout) {
  EXPECT_TRUE(agrees([](Device device) {
    const Tensor a = random_on(device, {4, 5, 6});
    const Tensor b = random_on(device, {5, 1}, 2);
    Tensor x = (a.transpose(0, 2) + b) * (2 - b) / (abs(b) + 1) - sqrt(abs(-b));
    x.select(2, 1) *= x.select(2, 3);
    x.slice(0, 1, 3) /= 3;
    return x;
  }));
  EXPECT_TRUE(agrees([](Device device) {
    const Tensor x = random_on(device, {100});
    return concatenate({exp(x), log(abs(x)), tanh(x)});
  }));
}

TEST(Tensors, ArraysOfNoElementsOneElementAndMoreThanAGridHolds) {
  for (const Shape& shape : {Shape{0, 3}, Shape{}, Shape{1100, 1001}}) {
    EXPECT_TRUE(agrees([&](Device device) { return random_on(device, shape) * 3 + 1; })) << shape;
  }
}

TEST(Tensors, EveryDtypeFillsAndConvertsToEveryOther) {
  for (const DType from : every_dtype) {
    EXPECT_TRUE(agrees([&](Device device) { return Tensor::full({3, 2}, 7.25, {from, device}); }));
    for (const DType to : every_dtype) {
      EXPECT_TRUE(agrees([&](Device device) {
        const Tensor x = Tensor::of({2, 3}, {0, 1, 2.7, 100.123, 17.5, 126.9}, {from, device});
        return cast(x.transpose(), to);
      })) << to_string(from)
          << " to " << to_string(to);
    }
  }
  const std::vector<std::int64_t> exact{(1L << 60) + 1};
  EXPECT_EQ(Tensor::of({1}, exact).to(gpu).clone().to(Device::cpu).at<std::int64_t>({0}), exact[0]);
}

TEST(Tensors, ACopyCrossesDevicesInAnyLayoutAndLeavesItsSourceFree) {
  Tensor host = Tensor::of({2, 2}, {1, 2, 3, 4}, DType::int32);
  Tensor there = Tensor::zeros({2, 3}, gpu);
  copy(host.transpose(), there.slice(1, 1, 3));
  fill(host, 9);
  EXPECT_THAT(values_of(there), ElementsAre(0, 1, 3, 0, 2, 4));
  copy(there.select(1, 2), host);
  EXPECT_THAT(values_of(host), ElementsAre(3, 4, 3, 4));
  EXPECT_EQ(to_string(there.select(0, 1)), "[0, 2, 4]");

  const Tensor longer_than_the_upload_ring = Tensor::arange(9'000'001, DType::int32);
  EXPECT_TRUE(equal(longer_than_the_upload_ring.to(gpu), longer_than_the_upload_ring));
}

TEST(Tensors, RowsAreTakenByIndicesOnEitherDevice) {
  std::vector<std::int64_t> order(700);
  RandomStream{}.permute(order);
  for (const bool indices_stay_on_the_host : {true, false}) {
    EXPECT_TRUE(agrees([&](Device device) {
      const Tensor stored = cast(abs(random_on(device, {3, 700, 2}) * 30), DType::uint8);
      const Tensor indices =
          Tensor::of({700}, order).to(indices_stay_on_the_host ? Device::cpu : device);
      Tensor out = Tensor::empty({700, 3, 2}, device);
      take_rows(stored.transpose(), indices, out);
      return out;
    }));
  }
  EXPECT_TRUE(agrees([](Device device) {
    Tensor out = Tensor::empty({4, 3}, device);
    one_hot(Tensor::of({3}, {3, 0, 1}, {DType::int64, device}), out.transpose());
    return out;
  }));
}

TEST(Tensors, ReductionsAlongEveryAxisAtEveryDepth) {
  using Reduction = Tensor (*)(const ConstView&, int);
  for (const Shape& shape : {Shape{3, 1, 4}, Shape{2, 65, 3}, Shape{4097, 2, 1}, Shape{2, 3, 64}}) {
    for (int axis = 0; axis < 3; ++axis) {
      for (const Reduction reduction : std::array<Reduction, 5>{sum, mean, min, max, argmax}) {
        EXPECT_TRUE(agrees([&](Device device) {
          return reduction(random_on(device, shape), axis);
        })) << shape
            << " along " << axis;
      }
    }
  }
  const Tensor x = abs(random_tensor({300001}, 2));
  const Tensor there = x.to(gpu);
  EXPECT_EQ(sum(there), sum(x));
  EXPECT_EQ(norm(there), norm(x));
  EXPECT_EQ(min(there), min(x));
  EXPECT_EQ(sum(there.slice(0, 1, 9999)), sum(clone(there.slice(0, 1, 9999))));
  EXPECT_THAT(values_of(sum(Tensor::zeros({0, 2}, gpu), 0)), ElementsAre(0, 0));
}

TEST(Tensors, NanPropagatesThroughReductions) {
  for (const std::int64_t position : {0, 63, 64, 199}) {
    Tensor x = random_on(gpu, {200});
    fill(x.select(0, position), std::nan(""));
    EXPECT_TRUE(std::isnan(min(x)) && std::isnan(max(x)) && std::isnan(norm(x)));
    EXPECT_THAT(values_of(argmax(x, 0)), ElementsAre(position));
  }
}

TEST(Tensors, ProductsEqualTheCpusInEveryLayout) {
  std::vector<ProductCase> cases = product_cases();
  cases.push_back({1, 40000, 9, {7, 40000}});  // More runs than the kernel for one row takes.
  cases.push_back({2, 0, 3, {}});
  for (const ProductCase& one : cases) {
    ASSERT_EQ(one.hash_on(gpu), one.hash_on(Device::cpu))
        << one.m << " x " << one.k << " x " << one.n << ", layouts " << one.layouts;
  }
}

TEST(Tensors, EveryPlanForAProductGivesTheCpusBits) {
  using detail::gpu::Plan;
  // The tiles overlap at both edges. The parts are empty, short, whole slices and several runs.
  std::vector<ProductCase> cases{{128, 256, 256, {}}, {131, 21, 140, {}, 0, 0x1p-148F}};
  for (const int layouts : {0, 21, 42, 63, 1, 4})
    cases.push_back({130, 900, 133, {0, 3, 3, 35, 600, 856, 900, 900}, layouts});
  for (ProductCase& one : cases) {
    const std::string expected = one.hash_on(Device::cpu);
    for (int index = 0; index < 9; ++index) {
      one.multiply = [&](const ConstView& a, const ConstView& b, auto ends, const View& out) {
        const Plan plan{static_cast<Plan::Tile>(index / 3), static_cast<Plan::Split>(index % 3)};
        const detail::Walk::Operand corner{out.select(0, 0).select(0, 0), false};
        EXPECT_TRUE(detail::gpu::multiply_by(plan, detail::describe_product(a, b, ends, out),
                                             detail::Walk(std::array{corner, corner, corner}), 1));
      };
      EXPECT_EQ(one.hash_on(gpu), expected)
          << one.m << " x " << one.k << ", layouts " << one.layouts << ", plan " << index;
    }
  }
}

TEST(Tensors, LargeProductsTakeABiasAndABatch) {
  EXPECT_TRUE(agrees([](Device device) {
    const Tensor bias = random_on(device, {1027}, 3);
    Tensor out = Tensor::empty({2, 1030, 1027}, device);
    matmul(random_on(device, {2, 1030, 19}), random_on(device, {19, 1027}, 2), out,
           {.bias = bias.view()});
    return out;
  }));
}

TEST(Tensors, ProductsInAnyOrderAreCloseInEveryLayout) {
  for (int layouts = 0; layouts < 64; ++layouts) {
    ProductCase one{1 + (layouts % 3 * 2), 7, 1 + (layouts % 5), {}, layouts};
    one.multiply = [](const ConstView& a, const ConstView& b, auto /*ends*/, const View& out) {
      EXPECT_THAT(values_of(matmul(a, b, out, {.any_order = true})),
                  near(values_of(matmul(a, b)), 1e-5));
    };
    one.hash_on(gpu);
  }
}

TEST(Tensors, ProductsKeepAllOfFloat32WhateverTheEnvironmentSays) {
  // cuBLAS reads these when it starts, so they count only if this test is the process's first.
  setenv("NVIDIA_TF32_OVERRIDE", "1", 1);
  setenv("CUBLAS_EMULATE_SINGLE_PRECISION", "1", 1);
  // TF32 would round the first factor to 1.
  Tensor product = Tensor::empty({512, 512}, gpu);
  matmul(Tensor::full({512, 512}, 1 + 0x1p-14, gpu), Tensor::ones({512, 512}, gpu), product,
         {.any_order = true});
  EXPECT_EQ(min(product), 512 + 0x1p-5);
}

TEST(Tensors, FreedMemoryIsReusedOnlyAfterTheWorkThatReadsIt) {
  Tensor total = Tensor::zeros({1 << 16}, gpu);
  for (int round = 1; round <= 100; ++round) total += Tensor::full(total.shape(), round, gpu);
  EXPECT_EQ(min(total), 5050);
  EXPECT_EQ(max(total), 5050);
}

TEST(Tensors, RandomNumbersAreTheCpus) {
  for (const auto draw : {&RandomStream::uniform, &RandomStream::normal}) {
    EXPECT_TRUE(agrees([&](Device device) {
      Tensor x = Tensor::empty({999}, device);
      (RandomStream{7, RandomUse::layer, 3, 2}.*draw)(x, 5);
      return x;
    }));
  }
}

TEST(Tensors, AReadbackHasTheValueOfItsMoment) {
  Tensor x = Tensor::ones({1}, gpu);
  Readback readback;
  x += 1;
  readback.start(x);
  x += 1;
  EXPECT_EQ(readback.value(), 2);
}

TEST(Tensors, MistakesAreRefusedByName) {
  const Tensor host = Tensor::ones({2, 2});
  Tensor there = host.to(gpu);
  EXPECT_TRUE(refuses([&] { host + there; }, {"on cpu", "on cuda", "to()"}));
  EXPECT_TRUE(refuses([&] { matmul(there, host); }, {"on cpu", "on cuda"}));
  EXPECT_TRUE(refuses([&] { there.at({0, 0}); }, {"to(Device::cpu)"}));
  EXPECT_TRUE(refuses([&] { map([](float x) { return x; }, there, there); }, {"nvcc"}));
  EXPECT_TRUE(refuses([] { Tensor::empty({1L << 40}, gpu); }, {"no GPU memory", "4096.0 GiB"}));
  EXPECT_TRUE(refuses([] { Tensor::full({1}, 256, {DType::uint8, gpu}); }, {"256"}));
}

TEST(Tensors, ABadValueOnTheGpuIsThrownOnceByTheNextWait) {
  Tensor out = Tensor::empty({2, 2}, gpu);
  const Tensor bad = Tensor::of({2}, {0, 300}, {DType::int64, gpu});
  EXPECT_TRUE(refuses([&] { sum(one_hot(bad, out)); }, {"label is not among the classes"}));
  EXPECT_TRUE(refuses([&] { sum(take_rows(out.clone(), bad, out)); }, {"row that is not there"}));
  EXPECT_TRUE(refuses(
      [&] {
        cast(bad, DType::int8);
        wait_for_gpu();
      },
      {"does not fit"}));
  EXPECT_EQ(sum(fill(out, 1)), 4);
}

}  // namespace
}  // namespace lockstep::testing

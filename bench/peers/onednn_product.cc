// Lockstep's matrix product beside oneDNN's, on the shapes of a training step. For each it prints
// a line of JSON. Run it with OMP_NUM_THREADS=1.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <string>
#include <vector>

#include <dnnl.h>

#include <lockstep/tensor/ops.h>
#include <lockstep/tensor/random.h>

namespace {

using namespace lockstep;

template <class Action>
double seconds_for(int calls, const Action& action) {
  const auto start = std::chrono::steady_clock::now();
  for (int call = 0; call < calls; ++call) action();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / calls;
}

double median_of(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

void compare(const std::string& layer, const ConstView& a, const ConstView& b, const View& out) {
  const std::int64_t m = a.shape()[0];
  const std::int64_t k = a.shape()[1];
  const std::int64_t n = b.shape()[1];
  const auto letter = [](const ConstView& x) { return x.packed() ? 'N' : 'T'; };
  const auto pitch = [](const ConstView& x) { return x.layout().stride(x.packed() ? 0 : 1); };
  const auto theirs = [&] {
    dnnl_sgemm(letter(a), letter(b), m, n, k, 1, a.data<float>(), pitch(a), b.data<float>(),
               pitch(b), 0, out.data<float>(), n);
  };
  const double gflop = 2e-9 * static_cast<double>(m * n * k);
  const int calls = static_cast<int>(0.2 / gflop) + 1;
  std::vector<double> ours;
  std::vector<double> peers;
  for (int round = 0; round < 31; ++round) {
    ours.push_back(gflop / seconds_for(calls, [&] { matmul(a, b, out); }));
    peers.push_back(gflop / seconds_for(calls, theirs));
  }
  std::printf(R"({"layer": "%s", "lockstep": %.1f, "onednn": %.1f})"
              "\n",
              layer.c_str(), median_of(ours), median_of(peers));
}

Tensor random_matrix(std::int64_t rows, std::int64_t columns) {
  Tensor x = Tensor::empty({rows, columns});
  RandomStream{}.normal(x);
  return x;
}

void compare_layer(std::int64_t samples, std::int64_t inputs, std::int64_t outputs) {
  const Tensor x = random_matrix(samples, inputs);
  const Tensor weight = random_matrix(outputs, inputs);
  const Tensor dy = random_matrix(samples, outputs);
  Tensor y = dy.clone();
  Tensor dx = x.clone();
  Tensor dweight = weight.clone();
  const std::string layer =
      std::to_string(samples) + ", " + std::to_string(inputs) + ", " + std::to_string(outputs);
  compare(layer, x, weight.transpose(), y);
  compare(layer, dy, weight, dx);
  compare(layer, dy.transpose(), x, dweight);
}

}  // namespace

int main() {
  compare_layer(64, 784, 256);
  compare_layer(128, 784, 256);
  compare_layer(128, 256, 128);
  compare_layer(512, 784, 1024);
  compare_layer(512, 1024, 1024);
}

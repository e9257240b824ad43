// Prints one core's peak rate of float32 multiply-adds, in GFLOP/s, or 0 if it cannot tell.
#include <algorithm>
#include <chrono>
#include <cstdio>

namespace {

#ifdef __x86_64__
constexpr int chains = 12;  // Enough to hide the latency of two units.
constexpr int turns = 2'000'000;

using Vector8 = float __attribute__((vector_size(32)));
using Vector16 = float __attribute__((vector_size(64)));

#define DEFINE_LOOP(name, features, Vector)                               \
  [[gnu::target(features)]] double name() {                               \
    Vector sums[chains]{};                                                \
    const Vector factor{};                                                \
    for (int turn = 0; turn < turns; ++turn) {                            \
      _Pragma("GCC unroll 12") for (auto& sum : sums) {                   \
        asm volatile("vfmadd231ps %1, %1, %0" : "+v"(sum) : "v"(factor)); \
      }                                                                   \
    }                                                                     \
    return 2.0 * turns * chains * sizeof(Vector) / sizeof(float);         \
  }

DEFINE_LOOP(run_avx2, "avx2,fma", Vector8)
DEFINE_LOOP(run_avx512, "avx512f", Vector16)

/// Returns how many operations it did.
double run() {
  if (__builtin_cpu_supports("avx512f")) return run_avx512();
  return __builtin_cpu_supports("fma") ? run_avx2() : 0;
}
#else
double run() { return 0; }
#endif

}  // namespace

int main() {
  double best = 0;
  for (int round = 0; round < 50; ++round) {
    const auto start = std::chrono::steady_clock::now();
    const double operations = run();
    const std::chrono::duration<double, std::nano> took = std::chrono::steady_clock::now() - start;
    best = std::max(best, operations / took.count());
  }
  std::printf("%.1f\n", best);
}

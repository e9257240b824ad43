// The choice of vector instructions, and a copy that uses them.
#include <algorithm>
#include <array>
#include <cstdlib>
#include <optional>
#include <vector>

#include <fmt/ranges.h>

#include <lockstep/base/detail/vectorised.h>

#include "base/bytes.h"
#include "base/errors.h"

namespace lockstep::detail {
namespace {

/// The widest, or those that LOCKSTEP_VECTORS names. Nothing if this processor lacks those.
std::optional<VectorSet> wanted_vectors() {
  const char* const wanted = std::getenv("LOCKSTEP_VECTORS");
  for (const VectorSet vectors : available_vectors()) {
    if (wanted == nullptr || *wanted == '\0' || wanted == name_of(vectors)) return vectors;
  }
  return std::nullopt;
}

}  // namespace

std::string_view name_of(VectorSet vectors) {
  return std::array{"none", "neon", "avx2", "avx512"}.at(static_cast<std::size_t>(vectors));
}

std::span<const VectorSet> available_vectors() {
#if defined(__x86_64__)
  static constexpr std::array all{VectorSet::avx512, VectorSet::avx2, VectorSet::none};
  const auto has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                        __builtin_cpu_supports("bmi2");
  if (!has_avx2) return std::span(all).last(1);
  if (!__builtin_cpu_supports("avx512vl")) return std::span(all).last(2);
#elif defined(__aarch64__)
  static constexpr std::array all{VectorSet::neon, VectorSet::none};
#else
  static constexpr std::array all{VectorSet::none};
#endif
  return all;
}

VectorSet chosen_vectors() {
  static const VectorSet chosen = wanted_vectors().value_or(VectorSet::none);
  return chosen;
}

void check_chosen_vectors() {
  if (wanted_vectors()) return;
  std::vector<std::string_view> names;
  for (const VectorSet vectors : available_vectors()) names.push_back(name_of(vectors));
  bad_input("LOCKSTEP_VECTORS is '{}', but on this processor it must be one of: {}",
            std::getenv("LOCKSTEP_VECTORS"), fmt::join(names, ", "));
}

void stream_bytes(const std::byte* in, std::size_t bytes, std::byte* out) {
  using Vector = char __attribute__((vector_size(32), aligned(1), may_alias));
  constexpr std::size_t step = 4 * sizeof(Vector);
  const std::size_t whole = bytes / step * step;
  if (whole > 0)
    run_vectorised([=] {
      for (std::size_t at = 0; at < whole; at += step) {
        const auto* from = reinterpret_cast<const Vector*>(in + at);
        auto* to = reinterpret_cast<Vector*>(out + at);
        const Vector a = from[0];
        const Vector b = from[1];
        const Vector c = from[2];
        const Vector d = from[3];
        to[0] = a;
        to[1] = b;
        to[2] = c;
        to[3] = d;
      }
    });
  std::copy(in + whole, in + bytes, out + whole);
}

}  // namespace lockstep::detail

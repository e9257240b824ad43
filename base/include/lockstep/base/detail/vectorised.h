// The choice of vector instructions, which every loop over host memory follows. It is made when the
// program runs, so one build is fast on every processor.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace lockstep::detail {

/// Each but `none` can fuse a multiply with an add, which the matrix product needs.
enum class VectorSet : std::uint8_t { none, neon, avx2, avx512 };

std::string_view name_of(VectorSet vectors);

/// Those that this processor has, the widest first. The last is `none`.
std::span<const VectorSet> available_vectors();

/// The widest, or the one that LOCKSTEP_VECTORS names. It never throws, since backends call it in
/// the middle of a collective. If the variable is wrong it gives `none`.
VectorSet chosen_vectors();

/// Throws an Error of kind `input` if the variable is wrong.
void check_chosen_vectors();

/// Calls `functor` with the i-th element of each row. Two rows must be the very same elements, or
/// not overlap at all.
template <class Functor, class... T>
void visit_dense_row(Functor functor, std::int64_t length, T*... row) {
#ifndef __clang__
#pragma GCC ivdep
#endif
  for (std::int64_t i = 0; i < length; ++i) functor(row[i]...);
}

#ifdef __x86_64__
template <class Loop>
[[gnu::target("avx2"), gnu::flatten]] void run_with_avx2(const Loop& loop) {
  loop();
}

template <class Loop>
[[gnu::target("avx512f,avx512vl,avx512dq"), gnu::flatten]] void run_with_avx512(const Loop& loop) {
  loop();
}
#endif

/// Runs `loop` with the chosen vectors, but none wider than `Widest`. The compiler makes a copy of
/// the loop for each width. On Arm one copy is enough, since every such processor has NEON.
template <VectorSet Widest = VectorSet::avx2, class Loop>
void run_vectorised(const Loop& loop) {
  // With AVX-512 a compiler would fuse multiplies with adds, and so round differently.
  // `lockstep_formulas` forbids that, and defines this macro to say so.
#if defined(__x86_64__) && defined(LOCKSTEP_NEVER_FUSES)
  if constexpr (Widest == VectorSet::avx512) {
    if (chosen_vectors() == VectorSet::avx512) return run_with_avx512(loop);
  }
#endif
#if defined(__x86_64__) && !defined(__AVX2__)
  if (chosen_vectors() >= VectorSet::avx2) return run_with_avx2(loop);
#endif
  loop();
}

}  // namespace lockstep::detail

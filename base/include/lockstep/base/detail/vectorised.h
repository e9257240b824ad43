// Loops over host memory that use the processor's vectors, whatever the build's flags.
#pragma once

#include <cstdint>

namespace lockstep::detail {

/// Calls `functor` with the i-th element of each row. Rows are the same elements, or lie apart.
template <class Functor, class... T>
void visit_dense_row(Functor functor, std::int64_t length, T*... row) {
#ifndef __clang__
#pragma GCC ivdep
#endif
  for (std::int64_t i = 0; i < length; ++i) functor(row[i]...);
}

/// Runs `loop`, compiled a second time for wider vectors where the processor has them.
#if defined(__x86_64__) && !defined(__AVX2__)
template <class Loop>
[[gnu::target("avx2"), gnu::flatten]] void run_with_avx2(const Loop& loop) {
  loop();
}

template <class Loop>
void run_vectorised(const Loop& loop) {
  __builtin_cpu_supports("avx2") ? run_with_avx2(loop) : loop();
}
#else
template <class Loop>
void run_vectorised(const Loop& loop) {
  loop();
}
#endif

}  // namespace lockstep::detail

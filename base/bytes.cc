#include "base/bytes.h"

#include <algorithm>
#include <cstring>

#include <lockstep/base/detail/vectorised.h>

namespace lockstep::detail {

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

void copy_bytes(const ConstBuffer& in, const Buffer& out) {
  if (in.bytes() > 0 && in.data() != out.data()) std::memcpy(out.data(), in.data(), in.bytes());
}

}  // namespace lockstep::detail

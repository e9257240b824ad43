#pragma once

#include <cstdint>

namespace lockstep::detail {

/// out[j, i] = in[i, j], for `in` of `rows` by `columns`. A pitch is the distance between rows.
void transpose(const float* in, std::int64_t in_pitch, std::int64_t rows, std::int64_t columns,
               float* out, std::int64_t out_pitch);

}  // namespace lockstep::detail

#pragma once

#include <array>
#include <functional>

#include "tests/backends/model.h"

namespace lockstep::testing {

inline constexpr std::array all_dtypes{DType::uint8,   DType::int8,    DType::int32,
                                       DType::int64,   DType::float16, DType::bfloat16,
                                       DType::float32, DType::float64};
inline constexpr std::array all_ops{ReduceOp::sum, ReduceOp::product, ReduceOp::min, ReduceOp::max,
                                    ReduceOp::mean};
inline constexpr std::array part_calls{Call::gather, Call::scatter, Call::all_gather,
                                       Call::reduce_scatter, Call::all_to_all};

inline constexpr int random_program_turns = 40;

/// Every rank draws the same program of random calls on random groups, runs its own part, and
/// checks the results. `before_turn` is called on every rank, whether it is in that turn's group or
/// not.
void run_random_program(const Group& world, unsigned seed,
                        const std::function<void(int turn)>& before_turn = {});

}  // namespace lockstep::testing

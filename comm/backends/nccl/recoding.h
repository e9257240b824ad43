// Where NCCL's reductions differ from ReduceOp, values are recoded on the way in and out.
//
// Its min and max drop NaN, so floats go as integers of the same order, with NaN as the extreme.
// Its average scales before it adds, so a mean is a sum in a wide dtype, divided afterwards.
#pragma once

#include <lockstep/comm/group.h>

namespace lockstep::detail {

/// The dtype in which NCCL is to reduce.
DType dtype_to_reduce(DType dtype, ReduceOp op);

/// These queue on the comm stream. `coded` has that dtype, and if it is the plain buffer's dtype
/// too, the two may be the same memory.
void encode(const ConstBuffer& plain, ReduceOp op, const Buffer& coded);
void decode(const ConstBuffer& coded, ReduceOp op, int members, const Buffer& plain);

}  // namespace lockstep::detail

#pragma once

#include <lockstep/nn/model.h>
#include <lockstep/trainers/gradient_sync.h>

namespace lockstep::detail {

/// Writes the gradient of one micro-batch, and its loss behind that.
using MicroBatchGradient = std::function<void(int micro_batch, const View& out)>;

/// A collective. Each member computes all of a step's micro-batches by itself, adds them without
/// `sync`, and compares that with `synced`, its part of the sum. At a difference all throw the same
/// Error of kind `mismatch`, which names the first.
void verify_gradient(const Group& group, const nn::Model& model, const GradientSync& sync,
                     SumOrder order, const ConstView& synced, std::int64_t step,
                     const MicroBatchGradient& compute);

}  // namespace lockstep::detail

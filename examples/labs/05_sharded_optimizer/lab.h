#pragma once

#include <span>
#include <vector>

#include <lockstep/comm/comm.h>

namespace lab {

inline constexpr float momentum = 0.5F;
inline constexpr float learning_rate = 0.25F;

/// Every rank calls this once in each step, with the same `weights` and its own `gradient`.
/// Afterwards every rank has the new weights. With g as the sum of the ranks' gradients:
///
///     velocity = momentum * velocity + g
///     weights  = weights - learning_rate * velocity
///
/// `velocity` is yours to size. It is empty before the first step, and is kept from step to step.
void optimizer_step(const lockstep::Group& world, std::span<float> weights,
                    std::span<const float> gradient, std::vector<float>& velocity);

}  // namespace lab

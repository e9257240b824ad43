#pragma once

#include <memory>

#include <lockstep/nn/layer.h>

namespace lockstep::testing {

/// y = x^3, with formulas of its own in a file that nvcc compiles.
std::unique_ptr<nn::Layer> make_cube_layer();

/// The same for a layer with row kernels.
std::unique_ptr<nn::Layer> make_rms_norm(std::int64_t width);

}  // namespace lockstep::testing

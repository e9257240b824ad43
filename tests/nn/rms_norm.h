// A layer as a user would write it, from public headers alone, with the kernels of LayerNorm.
#pragma once

#include <cmath>
#include <cstdint>

#include <lockstep/nn/layer.h>

// A file that nvcc compiles gets a layer of its own, as it does with Lockstep's templates.
namespace lockstep::testing {
inline namespace LOCKSTEP_KERNEL_ABI {

struct RmsOfRow {
  const float* input;
  const float* gain;
  float* output;
  float* scales;  ///< The inverse of each row's root mean square.
  std::int64_t width;

  LOCKSTEP_FORMULA void operator()(std::int64_t row, auto lanes) const {
    const float* const x = input + (row * width);
    const float squares = lanes.sum(0, width, [=](std::int64_t i) { return x[i] * x[i]; });
    const float scale = 1 / std::sqrt((squares / static_cast<float>(width)) + 1e-5F);
    if (lanes.first == 0) scales[row] = scale;
    LOCKSTEP_INDEPENDENT
    for (std::int64_t i = lanes.first; i < width; i += lanes.step)
      output[(row * width) + i] = x[i] * scale * gain[i];
  }
};

struct RmsOfRowBackward {
  const float* input;
  const float* gain;
  const float* scales;
  const float* output_gradient;
  float* input_gradient;
  float* gain_terms;  ///< Their rows add up to the gain's gradient.
  std::int64_t width;

  LOCKSTEP_FORMULA void operator()(std::int64_t row, auto lanes) const {
    const std::int64_t first = row * width;
    const float* const dy = output_gradient + first;
    const float scale = scales[row];
    const auto z = [x = input + first, scale](std::int64_t i) { return x[i] * scale; };
    const auto dz = [dy, g = gain](std::int64_t i) { return dy[i] * g[i]; };
    const float total = lanes.sum(0, width, [=](std::int64_t i) { return dz(i) * z(i); });
    const float mean = total / static_cast<float>(width);
    for (std::int64_t i = lanes.first; i < width; i += lanes.step) {
      input_gradient[first + i] = scale * (dz(i) - (z(i) * mean));
      gain_terms[first + i] = dy[i] * z(i);
    }
  }
};

/// Divides each row of [n, width] by its root mean square, and multiplies it by a gain.
class RMSNorm : public nn::Layer {
 public:
  explicit RMSNorm(std::int64_t width)
      : gain_(add_parameter("gain", {width}, nn::init::uniform(0.5F, 2))) {}

  LastingView forward(const ConstView& x, nn::Context& context) const override {
    const View y = context.allocate(x.shape());
    const View scales = context.allocate({x.shape()[0]});
    for_each_row(x.device(), x.shape()[0],
                 RmsOfRow{elements_of(x), elements_of(gain_.value()), y.data<float>(),
                          scales.data<float>(), x.shape()[1]});
    context.save(x);
    context.save(scales);
    return y;
  }

  LastingView backward(const ConstView& dy, nn::Context& context) const override {
    const ConstView scales = context.restore();
    const ConstView x = context.restore();
    const View dx = context.allocate(x.shape());
    const View terms = context.allocate(x.shape());
    for_each_row(
        x.device(), x.shape()[0],
        RmsOfRowBackward{elements_of(x), elements_of(gain_.value()), elements_of(scales),
                         elements_of(dy), dx.data<float>(), terms.data<float>(), x.shape()[1]});
    context.sum_rows(terms, context.gradient(gain_));
    return dx;
  }

  bool takes_many_micro_batches() const override { return true; }

 private:
  const nn::Parameter& gain_;
};

}  // namespace LOCKSTEP_KERNEL_ABI
}  // namespace lockstep::testing

#include <cmath>

#include <lockstep/nn/layers.h>

#include "nn/formulas.h"
#include "nn/layers/features.h"

namespace lockstep::nn {
namespace {

struct InverseDeviation {
  float epsilon;
  LOCKSTEP_FORMULA float operator()(float variance) const {
    return 1 / std::sqrt(variance + epsilon);
  }
};

struct Normalise {
  LOCKSTEP_FORMULA float operator()(float x, float mean, float scale) const {
    return (x - mean) * scale;
  }
};

struct Affine {
  LOCKSTEP_FORMULA float operator()(float z, float weight, float bias) const {
    return z * weight + bias;
  }
};

/// Moving one input also moves its row's mean and variance, which accounts for the last two terms.
struct NormaliseBackward {
  LOCKSTEP_FORMULA float operator()(float dz, float z, float mean_dz, float mean_dz_z,
                                    float scale) const {
    return scale * (dz - mean_dz - z * mean_dz_z);
  }
};

View mean_of_each_row(const ConstView& x, Context& context) {
  return mean(x, -1, context.allocate(x.shape().with(-1, 1)));
}

}  // namespace

LayerNorm::LayerNorm(std::int64_t features, float epsilon)
    : weight_(add_parameter("weight", {checked_width(features, "LayerNorm")}, init::constant(1))),
      bias_(add_parameter("bias", {features}, init::constant(0))),
      epsilon_(epsilon) {
  if (!(epsilon > 0)) detail::bad_argument("LayerNorm needs an epsilon above 0, not {}", epsilon);
}

LastingView LayerNorm::forward(const ConstView& input, Context& context) const {
  check_features(input, weight_.shape(), "LayerNorm");
  const View z = context.allocate(input.shape());
  const View row_mean = mean_of_each_row(input, context);
  const View variance = mean_of_each_row(map(SquaredDifference{}, z, input, row_mean), context);
  const View scale = map(InverseDeviation{epsilon_}, variance, variance);
  map(Normalise{}, z, input, row_mean, scale);
  context.save(z);
  context.save(scale);
  return map(Affine{}, context.allocate(input.shape()), z, weight_.value(), bias_.value());
}

LastingView LayerNorm::backward(const ConstView& output_gradient, Context& context) const {
  const ConstView scale = context.restore();
  const ConstView z = context.restore();
  const View product = map(Product{}, context.allocate(z.shape()), output_gradient, z);
  context.sum_rows(as_rows(product), context.gradient(weight_));
  context.sum_rows(as_rows(output_gradient), context.gradient(bias_));

  const View dz = map(Product{}, context.allocate(z.shape()), output_gradient, weight_.value());
  const View mean_dz = mean_of_each_row(dz, context);
  const View mean_dz_z = mean_of_each_row(map(Product{}, product, dz, z), context);
  return map(NormaliseBackward{}, dz, dz, z, mean_dz, mean_dz_z, scale);
}

}  // namespace lockstep::nn

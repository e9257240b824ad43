#include "tests/gpu/user_layer.h"

#include "tests/nn/rms_norm.h"

namespace lockstep::testing {
namespace {

struct Cubed {
  LOCKSTEP_FORMULA float operator()(float x) const { return x * x * x; }
};

ConstView slope_of_cube(const ConstView& dy, const ConstView& x, const View& out) {
  return map([] LOCKSTEP_FORMULA(float upstream, float at) { return upstream * 3 * at * at; }, out,
             dy, x);
}

class Cube : public nn::Layer {
 public:
  LastingView forward(const ConstView& x, nn::Context& context) const override {
    context.save(x);
    return map(Cubed{}, context.allocate(x.shape()), x);
  }

  LastingView backward(const ConstView& dy, nn::Context& context) const override {
    return slope_of_cube(dy, context.restore(), context.allocate(dy.shape()));
  }
};

}  // namespace

std::unique_ptr<nn::Layer> make_cube_layer() { return std::make_unique<Cube>(); }

std::unique_ptr<nn::Layer> make_rms_norm(std::int64_t width) {
  return std::make_unique<RMSNorm>(width);
}

}  // namespace lockstep::testing

#include "nn/weights/initializers.h"

namespace lockstep {
namespace {

/// An initializer whose every element depends on its position alone.
struct ByPosition {
  enum class Kind : std::uint8_t { constant, uniform, normal } kind;
  float scale;
  float shift;

  void operator()(const View& out, const RandomStream& random, std::int64_t first = 0) const {
    if (kind == Kind::constant) return (void)fill(out, shift);
    (kind == Kind::uniform ? random.uniform(out, first) : random.normal(out, first)) *= scale;
    out += shift;
  }
};

}  // namespace

nn::Initializer nn::init::constant(float value) {
  return ByPosition{ByPosition::Kind::constant, 0, value};
}

nn::Initializer nn::init::uniform(float low, float high) {
  return ByPosition{ByPosition::Kind::uniform, high - low, low};
}

nn::Initializer nn::init::normal(float mean, float deviation) {
  if (deviation == 0) return constant(mean);
  return ByPosition{ByPosition::Kind::normal, deviation, mean};
}

detail::ReadRun detail::initial_value(const nn::Initializer& initializer, const Shape& shape,
                                      const RandomStream& random) {
  if (const auto* const rule = initializer.target<ByPosition>())
    return [=, rule = *rule](std::int64_t first, const View& out) { rule(out, random, first); };
  const auto whole = std::make_shared<Tensor>(Tensor::zeros({shape.elements()}));
  initializer(whole->reshape(shape), random);
  return [whole](std::int64_t first, const View& out) {
    copy(whole->slice(0, first, first + out.elements()), out);
  };
}

void detail::read_patch(const ReadRun& read, const Patch& patch, const View& own) {
  const View runs = own.reshape({patch.runs, patch.length});
  for (std::int64_t i = 0; i < patch.runs; ++i)
    read(patch.whole + (i * patch.stride), runs.select(0, i));
}

}  // namespace lockstep

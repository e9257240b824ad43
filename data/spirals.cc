#include <numbers>

#include <lockstep/data/dataset.h>
#include <lockstep/tensor/math.h>
#include <lockstep/tensor/random.h>

namespace lockstep {
namespace {

constexpr std::int64_t arms = 3;
constexpr float turns = 1.25F;
constexpr float inner_radius = 0.3F;
constexpr float outer_radius = 3;
constexpr float noise = 0.09F;

TensorDataset spirals(std::int64_t samples, std::uint64_t split) {
  Tensor along = Tensor::empty({samples});
  Tensor points = Tensor::empty({samples, 2});
  Tensor labels = Tensor::empty({samples}, DType::int64);
  RandomStream{0, RandomUse::data, split, 0}.uniform(along);
  RandomStream{0, RandomUse::data, split, 1}.normal(points);
  for (std::int64_t i = 0; i < samples; ++i) {
    const std::int64_t arm = labels.at<std::int64_t>({i}) = i % arms;
    const float radius = inner_radius + (along.at({i}) * (outer_radius - inner_radius));
    const float angle =
        2 * std::numbers::pi_v<float> * (turns * along.at({i}) + static_cast<float>(arm) / arms);
    points.at({i, 0}) = radius * math::cos(angle) + noise * points.at({i, 0});
    points.at({i, 1}) = radius * math::sin(angle) + noise * points.at({i, 1});
  }
  return {std::move(points), std::move(labels)};
}

}  // namespace

LabelledData make_spirals() { return {spirals(18000, 0), spirals(3000, 1), arms}; }

}  // namespace lockstep

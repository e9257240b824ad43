#include <numbers>
#include <type_traits>

#include <lockstep/base/gpu.h>
#include <lockstep/data/dataset.h>
#include <lockstep/tensor/math.h>
#include <lockstep/tensor/ops.h>
#include <lockstep/tensor/random.h>

#include "base/errors.h"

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

// The views are taken before the tensors move, and stay valid.
TensorDataset::TensorDataset(Tensor inputs, Tensor targets, float input_divisor)
    : TensorDataset(inputs, targets, input_divisor, nullptr) {
  owner_ = std::make_shared<std::pair<Tensor, Tensor>>(std::move(inputs), std::move(targets));
}

TensorDataset::TensorDataset(const ConstView& inputs, const ConstView& targets, float input_divisor,
                             std::shared_ptr<const void> owner)
    : inputs_(inputs), targets_(targets), input_divisor_(input_divisor), owner_(std::move(owner)) {
  if (inputs_.shape()[0] != targets_.shape()[0]) {
    detail::bad_argument("a data set needs a target for each input, but they have shapes {} and {}",
                         to_string(inputs_.shape()), to_string(targets_.shape()));
  }
  check_same_device(inputs_, targets_);
}

TensorDataset TensorDataset::of_tokens(Tensor inputs, Tensor targets) {
  TensorDataset data(std::move(inputs), std::move(targets));
  data.input_dtype_ = DType::int64;
  return data;
}

DType TensorDataset::target_dtype() const {
  return detail::with_element_type(targets_.dtype(), []<class T>(T) {
    return std::is_integral_v<T> ? DType::int64 : DType::float32;
  });
}

bool TensorDataset::move_to_gpu_if_it_fits() {
  if (device() == Device::cuda) return true;
  const auto bytes = [](const ConstView& x) { return x.elements() * size_of(x.dtype()); };
  if (bytes(inputs_) + bytes(targets_) > gpu_free_bytes() / 2) return false;
  try {
    TensorDataset moved(to(inputs_, Device::cuda), to(targets_, Device::cuda), input_divisor_);
    moved.input_dtype_ = input_dtype_;
    *this = std::move(moved);
    return true;
  } catch (const Error& error) {
    // A rank that shares the GPU took the room first.
    if (error.kind() == ErrorKind::argument) return false;
    throw;
  }
}

void TensorDataset::fetch(std::span<const std::int64_t> indices, const View& inputs,
                          const View& targets) const {
  take_rows(inputs_, ConstView::of(indices), inputs);
  take_rows(targets_, ConstView::of(indices), targets);
  if (input_divisor_ != 1) inputs /= input_divisor_;
}

LabelledData make_spirals() { return {spirals(18000, 0), spirals(3000, 1), arms}; }

}  // namespace lockstep

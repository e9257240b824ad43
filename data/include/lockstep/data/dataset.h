#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include <lockstep/base/detail/micro_batches.h>
#include <lockstep/tensor/tensor.h>

namespace lockstep {

/// Numbered samples. Every rank has all of them, in the same order, and reads its share.
class Dataset {
 public:
  virtual ~Dataset() = default;

  /// The number of samples.
  virtual std::int64_t size() const = 0;

  /// Of one sample. A class is a single int64, whose shape has no axes.
  virtual Shape input_shape() const = 0;
  virtual Shape target_shape() const = 0;
  virtual DType target_dtype() const = 0;

  /// Inputs are float32, or int64 if they are tokens for an Embedding.
  virtual DType input_dtype() const { return DType::float32; }

  /// Where `fetch` writes. The trainer takes the rows from there to its model's device.
  virtual Device device() const { return Device::cpu; }

  /// Writes sample `indices[i]` to row i of `inputs` and of `targets`.
  virtual void fetch(std::span<const std::int64_t> indices, const View& inputs,
                     const View& targets) const = 0;

  /// Whether one `fetch` may be for several micro-batches, which lets them share a pass. Return
  /// true only if a row does not depend on which others are fetched with it.
  virtual bool takes_many_micro_batches() const { return false; }
};

/// Samples that are the rows of two tensors. They are converted as they are fetched, so that bytes
/// can stay bytes in memory: inputs to float32, divided by `input_divisor`; targets to int64 if
/// they are integers, else to float32.
class TensorDataset : public detail::TakesManyMicroBatches<TensorDataset, Dataset> {
 public:
  /// Throws Error unless both have equally many rows, on one device.
  TensorDataset(Tensor inputs, Tensor targets, float input_divisor = 1);

  /// The same for memory that lives as long as `owner`.
  TensorDataset(const ConstView& inputs, const ConstView& targets, float input_divisor,
                std::shared_ptr<const void> owner);

  /// The same for inputs that are tokens. They are fetched as int64.
  static TensorDataset of_tokens(Tensor inputs, Tensor targets);

  std::int64_t size() const override { return inputs_.shape()[0]; }
  Shape input_shape() const override { return inputs_.shape().without(0); }
  Shape target_shape() const override { return targets_.shape().without(0); }
  DType target_dtype() const override;
  DType input_dtype() const override { return input_dtype_; }
  Device device() const override { return inputs_.device(); }
  void fetch(std::span<const std::int64_t> indices, const View& inputs,
             const View& targets) const override;

  /// Moves the samples to the GPU if they take at most half of its free memory, and returns whether
  /// they are there. Call it before making a Trainer.
  bool move_to_gpu_if_it_fits();

 private:
  ConstView inputs_;
  ConstView targets_;
  float input_divisor_;
  DType input_dtype_ = DType::float32;
  std::shared_ptr<const void> owner_;
};

/// A classification task whose inputs have one axis.
struct LabelledData {
  TensorDataset train;
  TensorDataset test;
  std::int64_t classes;
};

/// Points on three interleaved spiral arms, labelled by arm: a task that no linear model can solve,
/// and a small network learns in seconds. It is the same every time.
LabelledData make_spirals();

}  // namespace lockstep

#pragma once

#include <cstdint>
#include <optional>

#include <lockstep/base/detail/micro_batches.h>
#include <lockstep/nn/context.h>

namespace lockstep::nn {

/// How wrong a model's output is, sample by sample. A loss never averages over its rows: they may
/// be only a part of the batch, and the caller knows the size of the whole.
class Loss {
 public:
  /// It keeps these two fields, so it can be taken apart with `auto [losses, gradient]`.
  struct Result {
    LastingView losses;  ///< One for each row.
    View gradient;       ///< Of their sum, with respect to the output.
  };

  virtual ~Loss() = default;

  /// Takes its memory from `context`. Throws Error if `target` does not suit `output`.
  virtual Result compute(const ConstView& output, const ConstView& target,
                         Context& context) const = 0;

  /// How many rows are answered correctly, for a loss that has such a notion.
  virtual std::optional<std::int64_t> count_correct(const ConstView& /*output*/,
                                                    const ConstView& /*target*/) const {
    return std::nullopt;
  }

  /// If set, the int64 targets with this value count for nothing, as padding should. A row's loss
  /// is then the sum over its other targets. The caller divides by their number in the whole batch,
  /// which `count_targets` helps to find, and not by the number of rows.
  virtual std::optional<std::int64_t> ignored_target() const { return std::nullopt; }

  /// How many of these targets are not ignored. If the loss ignores none, the number of rows.
  std::int64_t count_targets(const ConstView& target) const;

  /// Whether one pass may hold several micro-batches. Return true only if each row's loss and
  /// gradient depend on that row alone.
  virtual bool takes_many_micro_batches() const { return false; }
};

struct CrossEntropyOptions {
  std::optional<std::int64_t> ignore;  ///< See `Loss::ignored_target`. PyTorch ignores -100.
};

/// -log softmax(output)[target], for scores [n, classes] and int64 class numbers [n]. For
/// sequences, scores are [n, tokens, classes] and classes [n, tokens]. A sequence's loss is the
/// mean of its tokens', or their sum if `ignore` is set, and `count_correct` returns nothing.
class CrossEntropy : public detail::TakesManyMicroBatches<CrossEntropy, Loss> {
 public:
  CrossEntropy() = default;
  explicit CrossEntropy(const CrossEntropyOptions& options) : options_(options) {}

  Result compute(const ConstView& output, const ConstView& target, Context& context) const override;
  std::optional<std::int64_t> count_correct(const ConstView& output,
                                            const ConstView& target) const override;
  std::optional<std::int64_t> ignored_target() const override { return options_.ignore; }

 private:
  CrossEntropyOptions options_;
};

/// The mean of (output - target)^2 over a sample's elements. Both are float32 and of one shape,
/// except that an output of [n, 1] also takes a target of [n].
class MeanSquaredError : public detail::TakesManyMicroBatches<MeanSquaredError, Loss> {
 public:
  Result compute(const ConstView& output, const ConstView& target, Context& context) const override;
};

}  // namespace lockstep::nn

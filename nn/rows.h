// The rows of the arrays in a pass.
#pragma once

#include <algorithm>
#include <array>
#include <span>

#include <lockstep/nn/context.h>
#include <lockstep/tensor/ops.h>

#include "base/errors.h"

namespace lockstep::nn {

/// `x` itself, or a copy that has no gaps.
inline ConstView packed(const ConstView& x, Context& context) {
  if (x.packed()) return x;
  return x.dtype() == DType::int64 ? context.keep(clone(x)) : copy(x, context.allocate(x.shape()));
}

/// Which of an array's rows belong to each micro-batch of a pass. A sample may have several rows.
class MicroBatchRows {
 public:
  MicroBatchRows(const Pass& pass, std::int64_t rows)
      : ends_{rows}, count_(std::max<std::int64_t>(std::ssize(pass.micro_batch_ends), 1)) {
    if (count_ == 1) return;
    const std::int64_t samples = pass.micro_batch_ends.back();
    const std::int64_t rows_each = rows / std::max<std::int64_t>(samples, 1);
    if (rows_each * samples != rows) {
      detail::bad_argument(
          "a sum over {} samples needs equally many rows for each, but has {} in all", samples,
          rows);
    }
    for (std::int64_t i = 0; i < count_; ++i) ends_.at(i) = pass.micro_batch_ends[i] * rows_each;
  }

  std::int64_t count() const { return count_; }
  std::span<const std::int64_t> ends() const { return std::span(ends_).first(count_); }

  ConstView of(const ConstView& x, std::int64_t micro_batch) const {
    return x.slice(0, micro_batch == 0 ? 0 : ends_.at(micro_batch - 1), ends_.at(micro_batch));
  }

 private:
  std::array<std::int64_t, Pass::most_micro_batches> ends_;
  std::int64_t count_;
};

}  // namespace lockstep::nn

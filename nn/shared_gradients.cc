// The gradient of a parameter that several layers share.
//
// A micro-batch's gradient is the sum of the layers' terms, and the sum tree adds the micro-batches
// after that. The other order would give bits that depend on how many micro-batches share a pass.
// So each micro-batch's gradient is kept apart until the backward pass ends.
#include <algorithm>
#include <array>

#include <lockstep/nn/layer.h>

#include "base/errors.h"
#include "base/sum_tree.h"

namespace lockstep::nn {
namespace {

/// Adds each row of `x` to the row that its index names, in its micro-batch's term.
///
/// Two rows may have the same index, and must then be added in order. So each row of a term has one
/// owner, which goes through the whole micro-batch and picks out what is its own.
struct AddRows {
  const std::int64_t* indices;
  const float* x;
  std::int64_t width;
  std::int64_t term_rows;
  std::int64_t owners;  ///< For each micro-batch. It is a power of 2.
  std::array<float*, Pass::most_micro_batches> terms{};
  std::array<std::int64_t, Pass::most_micro_batches + 1> firsts{};

  LOCKSTEP_FORMULA void operator()(std::int64_t owner, std::int64_t begin, std::int64_t end) const {
    const std::int64_t micro_batch = owner / owners;
    float* const term = terms[micro_batch];
    for (std::int64_t i = firsts[micro_batch]; i < firsts[micro_batch + 1]; ++i) {
      const std::int64_t index = indices[i];
      // On a GPU, the forward pass reports a bad index only later.
      if (((index ^ owner) & (owners - 1)) != 0 || index < 0 || index >= term_rows) continue;
      for (std::int64_t j = begin; j < end; ++j) term[(index * width) + j] += x[(i * width) + j];
    }
  }
};

template <class Terms>
void add_by_tree(const Terms& terms, const Range& node) {
  if (node.size() == 1) return;
  const auto [left, right] = detail::halves(node);
  add_by_tree(terms, left);
  add_by_tree(terms, right);
  terms.of(left.begin) += terms.of(right.begin);
}

}  // namespace

/// Also returns whether the terms are new, in which case they hold nothing yet.
std::pair<Context::Terms, bool> Context::terms_of(const Parameter& parameter) {
  const auto found = std::ranges::find(terms_, &parameter, &Terms::parameter);
  if (found != terms_.end()) return {*found, false};
  const View others =
      allocate(parameter.shape().with_leading(MicroBatchRows(pass_, 0).count() - 1));
  keep_block_of(others);
  return {terms_.emplace_back(Terms{&parameter, gradient(parameter), others}), true};
}

void Context::add_outer_products(const Parameter& parameter, const ConstView& a,
                                 const ConstView& b) {
  if (!parameter.is_shared()) {
    sum_outer_products(a, b, gradient(parameter));
    return;
  }
  const auto [terms, are_new] = terms_of(parameter);
  const View spare = are_new ? View() : allocate(parameter.shape());
  const MicroBatchRows rows(pass_, a.shape()[0]);
  for (std::int64_t i = 0; i < rows.count(); ++i) {
    multiply(rows.of(a, i).transpose(), rows.of(b, i), are_new ? terms.of(i) : spare);
    if (!are_new) terms.of(i) += spare;
  }
}

void Context::add_rows(const Parameter& parameter, const ConstView& indices, const ConstView& x) {
  const Shape& shape = parameter.shape();
  if (!parameter.is_shared() || shape.axes() != 2 || x.shape() != shape.with(0, x.shape()[0])) {
    detail::bad_argument(
        "add_rows needs a shared parameter [m, n] and rows [rows, n], not {}{} and {}",
        parameter.is_shared() ? "" : "an unshared ", to_string(shape), to_string(x.shape()));
  }
  check_indices(indices, x.shape()[0], shape[0], "row");
  check_same_device(indices, x);
  const auto [terms, are_new] = terms_of(parameter);
  const MicroBatchRows rows(pass_, x.shape()[0]);
  if (are_new) {
    fill(terms.first, 0);
    fill(terms.others, 0);
  }
  // A GPU needs many threads. The CPU is quickest if it goes through the rows once.
  AddRows add{ConstBuffer(indices).data<std::int64_t>(), elements_of(x), shape[1], shape[0],
              x.device() == Device::cuda ? 64 : 1};
  for (std::int64_t i = 0; i < rows.count(); ++i) {
    add.terms.at(i) = terms.of(i).data<float>();
    add.firsts.at(i + 1) = rows.ends()[i];
  }
  for_each_span(x.device(), rows.count() * add.owners, shape[1], add);
}

void Context::add_up_terms() {
  for (const Terms& terms : terms_) add_by_tree(terms, {0, terms.others.shape()[0] + 1});
  terms_.clear();
}

}  // namespace lockstep::nn

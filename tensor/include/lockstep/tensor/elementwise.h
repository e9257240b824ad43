// `map` and `for_each`: a formula, written once as a functor, applied to every element.
//
// A functor holds only plain values and is a pure function of its arguments. So an element's result
// does not depend on where in an array it lies, or on which rank computes it.
//
// On GPU tensors a formula runs as a kernel. For that, mark its `operator()` with LOCKSTEP_FORMULA
// and have nvcc compile the file that uses it.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>
#include <utility>

#include <lockstep/base/detail/kernel.h>
#include <lockstep/base/detail/vectorised.h>
#include <lockstep/tensor/view.h>

namespace lockstep {
namespace detail {

/// The order in which to visit several arrays together: as rows, each as long as the layouts allow.
class Walk {
 public:
  static constexpr std::size_t max_operands = 8;
  using PerOperand = std::array<std::int64_t, max_operands>;

  struct Operand {
    ConstView view;
    bool written;
  };

  /// The first operand gives the shape. Throws Error if a written one has another, if a read one
  /// does not broadcast to it, if a written one partly overlaps any other, or if devices differ.
  explicit Walk(std::span<const Operand> operands);

  std::int64_t row_length() const { return lengths_[0]; }
  PerOperand steps() const { return std::to_array(strides_[0]); }  ///< Along a row.

  /// Whether every step is 1, or else is 0 in an operand that is only read.
  bool dense() const { return dense_; }

  /// Calls `use` with each row's start in every operand.
  template <class Use>
  void for_each_row(Use use) const {
    // `row_start` divides, which takes longer than a short row does. So most starts are found by
    // adding a stride to the one before.
    const std::int64_t neighbours = axes_ > 1 ? lengths_[1] : 1;
    for (std::int64_t row = 0; row < rows_; row += neighbours) {
      PerOperand start = row_start(row);
      for (std::int64_t i = 0; i < neighbours; ++i) {
        use(start);
        for (std::size_t k = 0; k < max_operands; ++k) start[k] += strides_[1][k];
      }
    }
  }

  /// Where the `index`-th position is in each of the first `Count` operands.
  template <std::size_t Count>
  LOCKSTEP_FORMULA std::array<std::int64_t, Count> offsets_of(std::int64_t index) const {
    std::array<std::int64_t, Count> offsets{};
    for (int axis = 0; axis < axes_; ++axis) {
      const std::int64_t outer = axis + 1 < axes_ ? index / lengths_[axis] : 0;
      const std::int64_t position = index - (outer * lengths_[axis]);
      for (std::size_t k = 0; k < Count; ++k) offsets[k] += position * strides_[axis][k];
      index = outer;
    }
    return offsets;
  }

 private:
  PerOperand row_start(std::int64_t row) const;

  // Innermost first, with neighbours merged where every operand allows it.
  std::array<std::int64_t, Shape::max_axes> lengths_{};
  // Not nested std::arrays, in which GCC 12 misplaces the padding (its bug 115527).
  std::int64_t strides_[Shape::max_axes][max_operands]{};
  int axes_ = 0;
  std::int64_t rows_ = 0;
  bool dense_ = true;
};

template <class Functor, std::size_t... K, class... T>
void visit(const Walk& walk, Functor functor, std::index_sequence<K...> /*operands*/, T*... data) {
  const Walk::PerOperand steps = walk.steps();
  const std::int64_t length = walk.row_length();
  if (!walk.dense()) {
    return walk.for_each_row([&](const Walk::PerOperand& start) {
      for (std::int64_t i = 0; i < length; ++i) functor(data[start[K] + (i * steps[K])]...);
    });
  }
  // A value that a whole row shares is repeated in a buffer, so that the loop can use vectors.
  constexpr std::int64_t room = 256;
  alignas(64) std::common_type_t<T...> repeated[sizeof...(T)][room];
  const std::int64_t piece = ((steps[K] == 0) || ...) ? std::min(length, room) : length;
  walk.for_each_row([&](const Walk::PerOperand& start) {
    (std::fill_n(repeated[K], steps[K] == 0 ? piece : 0, data[start[K]]), ...);
    for (std::int64_t i = 0; i < length; i += piece) {
      visit_dense_row(functor, std::min(piece, length - i),
                      (steps[K] == 0 ? repeated[K] : data + start[K] + i)...);
    }
  });
}

/// What one thread of a kernel does.
template <class Functor, class... T>
struct VisitOne {
  Walk walk;
  Functor functor;
  std::array<const void*, sizeof...(T)> data;

  LOCKSTEP_FORMULA void operator()(std::int64_t index) const {
    visit_at(walk.offsets_of<sizeof...(T)>(index), std::index_sequence_for<T...>());
  }

  template <class Offsets, std::size_t... K>
  LOCKSTEP_FORMULA void visit_at(const Offsets& at, std::index_sequence<K...> /*operands*/) const {
    // NOLINTNEXTLINE(bugprone-casting-through-void): the elements are Ts.
    functor(static_cast<T*>(const_cast<void*>(data[K]))[at[K]]...);
  }
};

template <class Functor>
struct Assign {
  Functor functor;

  template <class... In>
  LOCKSTEP_FORMULA void operator()(float& out, In... in) const {
    out = functor(in...);
  }
};

}  // namespace detail

inline namespace LOCKSTEP_KERNEL_ABI {

/// Calls `functor` with one float32 element of each view, for every position. It gets `float&` from
/// a View and `const float&` from a ConstView, so it can update several arrays in one pass.
///
/// The first view gives the shape. Other Views must have that shape; ConstViews are broadcast to
/// it. Two views may be the very same elements, but one that is written may not overlap another
/// partly.
template <class Functor, bool... Writable>
void for_each(Functor functor, const BasicView<Writable>&... views) {
  static_assert(sizeof...(views) <= detail::Walk::max_operands);
  const std::array operands{detail::Walk::Operand{views, Writable}...};
  const detail::Walk walk(operands);
  if (const ConstView& first = operands.front().view; first.device() == Device::cuda) {
    using Work = detail::VisitOne<Functor, std::conditional_t<Writable, float, const float>...>;
    detail::gpu::launch(first.elements(), Work{walk, functor, {views.template data<float>()...}});
    return;
  }
  detail::run_vectorised([&] {
    detail::visit(walk, functor, std::make_index_sequence<sizeof...(views)>(),
                  views.template data<float>()...);
  });
}

/// out = functor(in...), elementwise, with the inputs broadcast to `out`, which may be one of them.
/// Returns `out`.
template <class Functor, class... In>
View map(Functor functor, const View& out, const In&... in) {
  lockstep::for_each(detail::Assign<Functor>{functor}, out, ConstView(in)...);
  return out;
}

}  // namespace LOCKSTEP_KERNEL_ABI
}  // namespace lockstep

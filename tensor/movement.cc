// The operations that move elements without computing, and so take any dtype.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <type_traits>
#include <utility>

#include <lockstep/tensor/ops.h>

#include "comm/errors.h"
#include "tensor/overlap.h"

namespace lockstep {
namespace {

using detail::bad_argument;
using detail::Walk;

template <class T>
auto as_number(T value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return value;
  } else {
    return static_cast<float>(value);
  }
}

template <class To, class From>
bool fits(From value) {
  if constexpr (std::is_integral_v<From>) {
    return std::in_range<To>(value);
  } else {
    const double whole = std::trunc(value);
    return whole >= static_cast<double>(std::numeric_limits<To>::min()) &&
           whole < static_cast<double>(std::numeric_limits<To>::max()) + 1;
  }
}

template <class To, class From>
To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (!std::is_arithmetic_v<To>) {
    return To(static_cast<float>(value));
  } else {
    const auto number = as_number(value);
    if constexpr (std::is_integral_v<To>) {
      if (!fits<To>(number))
        bad_argument("{} does not fit in {}", +number, to_string(dtype_of<To>));
    }
    return static_cast<To>(number);
  }
}

template <class To, class From>
void convert_row(void* to, std::int64_t to_step, const void* from, std::int64_t from_step,
                 std::int64_t length) {
  auto* out = static_cast<To*>(to);
  const auto* in = static_cast<const From*>(from);
  if constexpr (std::is_same_v<To, float> && std::is_arithmetic_v<From>) {
    // Every training batch comes this way.
    if (to_step == 1 && from_step == 1) {
      detail::run_vectorised([=] {
        detail::visit_dense_row([](float& y, From x) { y = static_cast<float>(x); }, length, out,
                                in);
      });
      return;
    }
  }
  for (std::int64_t i = 0; i < length; ++i) out[i * to_step] = convert<To>(in[i * from_step]);
}

using RowConverter = decltype(&convert_row<float, float>);

RowConverter converter(DType to, DType from) {
  return with_element_type(to, [from]<class To>(To) {
    return with_element_type(from, []<class From>(From) { return &convert_row<To, From>; });
  });
}

template <bool Writable>
auto* element(const BasicView<Writable>& x, std::int64_t offset) {
  using Byte = std::conditional_t<Writable, std::byte, const std::byte>;
  return static_cast<Byte*>(x.data()) + (offset * size_of(x.dtype()));
}

/// The processor cannot guess the next row of a shuffle, but keeps up once a long row has begun.
void prefetch(const std::byte* row, std::size_t bytes) {
  for (std::size_t at = 0; at < std::min<std::size_t>(bytes, 1024); at += 64)
    __builtin_prefetch(row + at);
}

void check_indices(const ConstView& indices, std::int64_t rows, std::int64_t limit,
                   std::string_view name) {
  if (indices.shape() != Shape{rows} || indices.dtype() != DType::int64) {
    bad_argument("expected a {} for each row, as int64[{}], but got {}{}", name, rows,
                 to_string(indices.dtype()), to_string(indices.shape()));
  }
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::int64_t index = indices.at<std::int64_t>({row});
    if (index < 0 || index >= limit) {
      bad_argument("{} {} is not among the {} that there are, counting from 0", name, index, limit);
    }
  }
}

}  // namespace

View copy(const ConstView& in, const View& out) {
  const std::array operands{Walk::Operand{out, true}, Walk::Operand{in, false}};
  const Walk walk(operands);
  const RowConverter convert_one_row = converter(out.dtype(), in.dtype());
  for (std::int64_t row = 0; row < walk.rows(); ++row) {
    const Walk::PerOperand start = walk.row_start(row);
    convert_one_row(element(out, start[0]), walk.steps()[0], element(in, start[1]), walk.steps()[1],
                    walk.row_length());
  }
  return out;
}

View fill(const View& out, double value) {
  return copy(ConstView(&value, DType::float64, Layout(Shape{})), out);
}

Tensor clone(const ConstView& x) { return cast(x, x.dtype()); }

Tensor cast(const ConstView& x, DType dtype) {
  Tensor out = Tensor::empty(x.shape(), dtype);
  copy(x, out);
  return out;
}

Tensor concatenate(const std::vector<ConstView>& parts, int axis) {
  if (parts.empty()) bad_argument("concatenate needs at least one array");
  const ConstView& first = parts.front();
  const Shape others = first.shape().with(axis, 0);
  std::int64_t length = 0;
  for (const ConstView& part : parts) {
    if (part.dtype() != first.dtype() || part.shape().axes() != others.axes() ||
        part.shape().with(axis, 0) != others) {
      bad_argument("cannot concatenate {}{} and {}{} along axis {}", to_string(first.dtype()),
                   to_string(first.shape()), to_string(part.dtype()), to_string(part.shape()),
                   axis);
    }
    length += part.shape()[axis];
  }
  Tensor out = Tensor::empty(others.with(axis, length), first.dtype());
  std::int64_t begin = 0;
  for (const ConstView& part : parts) {
    copy(part, out.slice(axis, begin, begin + part.shape()[axis]));
    begin += part.shape()[axis];
  }
  return out;
}

View take_rows(const ConstView& in, const ConstView& indices, const View& out) {
  if (in.shape().without(0) != out.shape().without(0)) {
    bad_argument("rows of shape {} do not fit into shape {}", to_string(in.shape()),
                 to_string(out.shape()));
  }
  if (detail::share_memory(in, out)) bad_argument("take_rows cannot work in place");
  check_indices(indices, out.shape()[0], in.shape()[0], "row");
  const RowConverter convert_one_row = converter(out.dtype(), in.dtype());
  const bool packed = in.packed() && out.packed();
  const std::int64_t width = in.shape().without(0).elements();
  for (std::int64_t row = 0; row < out.shape()[0]; ++row) {
    const std::int64_t source = indices.at<std::int64_t>({row});
    if (packed) {
      if (row + 1 < out.shape()[0])
        prefetch(element(in, indices.at<std::int64_t>({row + 1}) * width),
                 width * size_of(in.dtype()));
      convert_one_row(element(out, row * width), 1, element(in, source * width), 1, width);
    } else {
      copy(in.select(0, source), out.select(0, row));
    }
  }
  return out;
}

View one_hot(const ConstView& labels, const View& out) {
  check_indices(labels, out.shape()[0], out.shape()[1], "class");
  fill(out, 0);
  for (std::int64_t row = 0; row < out.shape()[0]; ++row) {
    out.at({row, labels.at<std::int64_t>({row})}) = 1;
  }
  return out;
}

bool equal(const ConstView& a, const ConstView& b) {
  if (a.dtype() != b.dtype() || a.shape() != b.shape()) return false;
  const std::array operands{Walk::Operand{a, false}, Walk::Operand{b, false}};
  bool same = true;
  with_element_type(a.dtype(), [&]<class T>(T) {
    detail::visit(
        Walk(operands), [&](T x, T y) { same = same && as_number(x) == as_number(y); },
        std::make_index_sequence<2>(), a.data<T>(), b.data<T>());
  });
  return same;
}

}  // namespace lockstep

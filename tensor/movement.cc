// The operations that move elements without computing, and so take any dtype, and their checks.
#include <algorithm>
#include <array>
#include <utility>

#include <lockstep/tensor/ops.h>
#include <lockstep/tensor/readback.h>

#include "base/errors.h"
#include "base/gpu/memory.h"
#include "base/gpu/waiting.h"
#include "base/numbers.h"
#include "tensor/kernels/cuda/kernels.h"

namespace lockstep {
namespace {

namespace gpu = detail::gpu;
using detail::as_number;
using detail::bad_argument;
using detail::Walk;

template <class To, class From>
To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else {
    const auto number = as_number(value);
    if (!detail::fits<To>(number))
      bad_argument("{} does not fit in {}", +number, to_string(dtype_of<To>));
    return detail::from_number<To>(number);
  }
}

template <class To, class From>
void convert_row(void* to, std::int64_t to_step, const void* from, std::int64_t from_step,
                 std::int64_t length) {
  auto* out = static_cast<To*>(to);
  const auto* in = static_cast<const From*>(from);
  if constexpr (std::is_same_v<To, float> && std::is_arithmetic_v<From>) {
    // Every training batch comes this way, and every `fill`.
    if (to_step == 1 && from_step <= 1) {
      detail::run_vectorised([=] {
        if (from_step == 0) return std::fill(out, out + length, static_cast<float>(*in));
        detail::visit_dense_row([](float& y, From x) { y = static_cast<float>(x); }, length, out,
                                in);
      });
      return;
    }
  }
  for (std::int64_t i = 0; i < length; ++i) out[i * to_step] = convert<To>(in[i * from_step]);
}

/// The `convert_row` for those two dtypes.
auto converter(DType to, DType from) {
  return detail::with_element_type(to, [from]<class To>(To) {
    return detail::with_element_type(from, []<class From>(From) { return &convert_row<To, From>; });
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

std::int64_t index_at(const ConstView& indices, std::int64_t row) {
  return static_cast<const std::int64_t*>(indices.data())[row * indices.layout().stride(0)];
}

View copy_across(const ConstView& in, const View& out) {
  if (!in.packed()) return copy(clone(in), out);
  if (in.dtype() != out.dtype() || in.shape() != out.shape() || !out.packed())
    return copy(to(in, out.device()), out);
  detail::transfer(in, out, gpu::Stream::compute);
  if (out.device() == Device::cpu) gpu::throw_if_complained();
  return out;
}

Tensor packed_copy(const ConstView& x, const TensorOptions& options) {
  Tensor out = Tensor::empty(x.shape(), options);
  copy(x, out);
  return out;
}

}  // namespace

void check_same_device(const ConstView& a, const ConstView& b) {
  if (a.device() == b.device() || a.elements() == 0 || b.elements() == 0) return;
  bad_argument("an operand of shape {} is on {}, but one of shape {} is on {}; move one with to()",
               to_string(a.shape()), to_string(a.device()), to_string(b.shape()),
               to_string(b.device()));
}

void check_indices(const ConstView& indices, std::int64_t rows, std::int64_t limit,
                   std::string_view name) {
  if (indices.shape() != Shape{rows} || indices.dtype() != DType::int64) {
    bad_argument("expected a {} for each row, as int64[{}], but got {}{}", name, rows,
                 to_string(indices.dtype()), to_string(indices.shape()));
  }
  if (rows > 0 && limit == 0) bad_argument("there is no {} to choose", name);
  if (indices.device() == Device::cuda) return;  // The kernel checks them.
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::int64_t index = index_at(indices, row);
    if (index < 0 || index >= limit)
      bad_argument("{} {} is not among the {} that there are, counting from 0", name, index, limit);
  }
}

View copy(const ConstView& in, const View& out) {
  if (in.device() != out.device()) return copy_across(in, out);
  const Walk walk(std::array{Walk::Operand{out, true}, Walk::Operand{in, false}});
  if (out.device() == Device::cuda) return gpu::convert(walk, out, in);
  const auto convert_one_row = converter(out.dtype(), in.dtype());
  const Walk::PerOperand steps = walk.steps();
  walk.for_each_row([&](const Walk::PerOperand& start) {
    convert_one_row(element(out, start[0]), steps[0], element(in, start[1]), steps[1],
                    walk.row_length());
  });
  return out;
}

View fill(const View& out, double value) {
  const ConstView given(&value, DType::float64, Layout(Shape{}));
  return out.device() == Device::cpu ? copy(given, out) : gpu::fill(out, given);
}

Tensor clone(const ConstView& x) { return packed_copy(x, {x.dtype(), x.device()}); }
Tensor cast(const ConstView& x, DType dtype) { return packed_copy(x, {dtype, x.device()}); }
Tensor to(const ConstView& x, Device device) { return packed_copy(x, {x.dtype(), device}); }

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
    check_same_device(first, part);
    length += part.shape()[axis];
  }
  Tensor out = Tensor::empty(others.with(axis, length), {first.dtype(), first.device()});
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
  if (share_memory(in, out)) bad_argument("take_rows cannot work in place");
  check_indices(indices, out.shape()[0], in.shape()[0], "row");
  check_same_device(in, out);
  if (out.device() == Device::cuda) return gpu::take_rows(in, indices, out);
  check_same_device(in, indices);
  const auto convert_one_row = converter(out.dtype(), in.dtype());
  const bool packed = in.packed() && out.packed();
  const std::int64_t width = in.shape().without(0).elements();
  constexpr std::int64_t rows_ahead = 4;
  std::int64_t fetched = 0;
  for (std::int64_t row = 0; row < out.shape()[0]; ++row) {
    const std::int64_t source = index_at(indices, row);
    if (packed) {
      for (; fetched < std::min(row + rows_ahead, out.shape()[0]); ++fetched)
        prefetch(element(in, index_at(indices, fetched) * width), width * size_of(in.dtype()));
      convert_one_row(element(out, row * width), 1, element(in, source * width), 1, width);
    } else {
      copy(in.select(0, source), out.select(0, row));
    }
  }
  return out;
}

View one_hot(const ConstView& labels, const View& out) {
  check_indices(labels, out.shape()[0], out.shape()[1], "class");
  check_same_device(labels, out);
  if (out.shape().axes() != 2)
    bad_argument("one_hot fills [n, classes], not {}", to_string(out.shape()));
  if (out.device() == Device::cuda) return gpu::one_hot(labels, out);
  fill(out, 0);
  for (std::int64_t row = 0; row < out.shape()[0]; ++row)
    out.at({row, labels.at<std::int64_t>({row})}) = 1;
  return out;
}

bool equal(const ConstView& a, const ConstView& b) {
  if (a.dtype() != b.dtype() || a.shape() != b.shape()) return false;
  if (a.device() != Device::cpu) return equal(to(a, Device::cpu), b);
  if (b.device() != Device::cpu) return equal(a, to(b, Device::cpu));
  const Walk walk(std::array{Walk::Operand{a, false}, Walk::Operand{b, false}});
  bool same = true;
  detail::with_element_type(a.dtype(), [&]<class T>(T) {
    detail::visit(
        walk, [&](T x, T y) { same = same && as_number(x) == as_number(y); },
        std::make_index_sequence<2>(), a.data<T>(), b.data<T>());
  });
  return same;
}

// A spare float may still have a copy queued, but the next owner's comes after it on that stream.
struct Readback::Landing {
  static float* make() { return static_cast<float*>(gpu::allocate_pinned(sizeof(float))); }

  std::unique_ptr<float, void (*)(float*)> value{gpu::Spares<float>::take(make),
                                                 gpu::Spares<float>::give_back};
  gpu::Event arrival;
};

Readback::Readback() = default;
Readback::Readback(Readback&&) noexcept = default;
Readback& Readback::operator=(Readback&&) noexcept = default;
Readback::~Readback() = default;

void Readback::start(const ConstView& x) {
  if (x.elements() != 1)
    bad_argument("a Readback takes one element, not shape {}", to_string(x.shape()));
  const auto* const source = x.data<float>();
  if (x.device() == Device::cpu) {
    landing_.reset();
    value_ = *source;
    return;
  }
  if (!landing_) landing_ = std::make_unique<Landing>();
  gpu::queue_copy(landing_->value.get(), source, sizeof(float), gpu::Stream::compute);
  landing_->arrival.record(gpu::Stream::compute);
}

float Readback::value() const {
  if (!landing_) return value_;
  gpu::wait_for(landing_->arrival);
  gpu::throw_if_complained();
  return *landing_->value;
}

}  // namespace lockstep

#include "python/bindings/arrays.h"

#include <array>

namespace lockstep::python {
namespace {

using Code = nb::dlpack::dtype_code;

[[noreturn]] void refuse_argument(const std::string& message) {
  throw Error(ErrorKind::argument, message);
}

std::optional<DType> dtype_for(nb::dlpack::dtype type) {
  constexpr std::array<std::pair<Code, DType>, 9> known{{{Code::Float, DType::float32},
                                                         {Code::Float, DType::float64},
                                                         {Code::Float, DType::float16},
                                                         {Code::Bfloat, DType::bfloat16},
                                                         {Code::Int, DType::int64},
                                                         {Code::Int, DType::int32},
                                                         {Code::Int, DType::int8},
                                                         {Code::UInt, DType::uint8},
                                                         {Code::Bool, DType::uint8}}};
  for (const auto& [code, dtype] : known) {
    if (static_cast<Code>(type.code) == code && type.bits == 8 * size_of(dtype)) return dtype;
  }
  return std::nullopt;
}

bool is_contiguous(const nb::ndarray<nb::ro>& array) {
  std::int64_t step = 1;
  for (std::size_t axis = array.ndim(); axis-- > 0 && array.size() > 0;) {
    if (array.shape(axis) > 1 && array.stride(axis) != step) return false;
    step *= static_cast<std::int64_t>(array.shape(axis));
  }
  return true;
}

/// A single value has one axis, as in C++, and the last of too many axes are joined.
Shape shape_of(const nb::ndarray<nb::ro>& array, std::int64_t parts_of_element) {
  std::array<std::int64_t, Shape::max_axes> lengths{};
  lengths.fill(1);
  const std::size_t axes = std::clamp<std::size_t>(array.ndim(), 1, lengths.size());
  for (std::size_t axis = 0; axis < array.ndim(); ++axis)
    lengths[std::min(axis, axes - 1)] *= static_cast<std::int64_t>(array.shape(axis));
  lengths[axes - 1] *= parts_of_element;
  return Shape(std::span(lengths).first(axes));
}

}  // namespace

ReduceOp Arrays::reduction(std::string_view name) const {
  if (has_unknown_dtype_) {
    refuse_argument(
        "a reduction takes only bool, uint8, int8, int32, int64, float16, bfloat16, float32 and "
        "float64");
  }
  for (const ReduceOp op :
       {ReduceOp::sum, ReduceOp::product, ReduceOp::min, ReduceOp::max, ReduceOp::mean}) {
    if (to_string(op) != name) continue;
    if (!has_bools_) return op;
    // Of bools, a sum is "any" and a product is "all".
    if (op == ReduceOp::mean) refuse_argument("bools have no mean");
    return op == ReduceOp::sum || op == ReduceOp::max ? ReduceOp::max : ReduceOp::min;
  }
  refuse_argument("op must be sum, product, min, max or mean, not '" + std::string(name) + "'");
}

Buffer Arrays::take(nb::handle array, bool is_written) {
  nb::ndarray<> writable;
  nb::ndarray<nb::ro>& held = held_.emplace_back();
  if (is_written && nb::try_cast(array, writable, false) && writable.is_valid()) {
    held = nb::ndarray<nb::ro>(writable);
  } else if (!nb::try_cast(array, held, false) || !held.is_valid()) {
    refuse_argument(
        std::string("cannot use this ") + nb::inst_name(array).c_str() +
        " as a buffer. Pass an array of numbers, such as NumPy's, in this machine's byte "
        "order; detach a tensor that requires a gradient");
  } else if (is_written) {
    refuse_argument("the call must write to an array that is read-only; make one with numpy.array");
  }
  if (!is_contiguous(held))
    refuse_argument(
        "an array is not contiguous; work on a copy from numpy.ascontiguousarray instead");
  const bool is_on_gpu = held.device_type() == nb::device::cuda::value;
  if (!is_on_gpu && held.device_type() != nb::device::cpu::value &&
      held.device_type() != nb::device::cuda_host::value)
    refuse_argument("an array is neither on the CPU nor on a CUDA device");

  has_bools_ = has_bools_ || static_cast<Code>(held.dtype().code) == Code::Bool;
  const std::optional<DType> dtype = dtype_for(held.dtype());
  has_unknown_dtype_ = has_unknown_dtype_ || !dtype;
  return {const_cast<void*>(held.data()), dtype.value_or(DType::uint8),
          shape_of(held, dtype ? 1 : static_cast<std::int64_t>(held.itemsize())),
          is_on_gpu ? Device::cuda : Device::cpu};
}

Parts Arrays::take_parts(nb::handle arrays, bool are_written) {
  if (arrays.is_none()) return {};
  if (!nb::isinstance<nb::list>(arrays) && !nb::isinstance<nb::tuple>(arrays))
    return take(arrays, are_written);
  std::vector<Buffer> parts;
  for (const nb::handle array : arrays) parts.push_back(take(array, are_written));
  return parts;
}

}  // namespace lockstep::python

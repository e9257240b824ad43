// Optional: needs Eigen's headers on your include path. Nothing here copies an element.
//
// With this header, an Eigen matrix, array, vector, Map or block of one is an argument to any
// tensor function, as a view of shape [rows, columns] or, for a vector, [size]. If its elements lie
// packed, a collective takes it too. A collective sees them in the order of memory, so a
// column-major matrix is [columns, rows] there.
#pragma once

#include <type_traits>

#include <Eigen/Core>

#include <lockstep/base/error.h>
#include <lockstep/tensor/tensor.h>

namespace lockstep {
namespace detail {

template <class Array>
  requires std::is_base_of_v<Eigen::DenseBase<Array>, Array> && Element<typename Array::Scalar> &&
           ((Array::Flags & Eigen::DirectAccessBit) != 0)
struct ForeignArray<Array> {
  static constexpr bool owns = std::is_base_of_v<Eigen::PlainObjectBase<Array>, Array>;

  /// With its lines, which are rows or columns, as they lie in memory.
  static auto in_memory_order(auto& array) {
    using View = BasicView<!std::is_const_v<std::remove_pointer_t<decltype(array.data())>>>;
    const auto packed = [&](const Shape& shape) {
      return View(array.data(), dtype_of<typename Array::Scalar>, Layout(shape));
    };
    if (Array::IsVectorAtCompileTime)
      return packed({array.size(), array.innerStride()}).select(1, 0);
    if (array.innerStride() != 1)
      throw Error(ErrorKind::argument, "an Eigen matrix needs an inner stride of 1");
    return packed({array.outerSize(), array.outerStride()}).slice(1, 0, array.innerSize());
  }

  static auto view(auto& array) {
    const auto lines = in_memory_order(array);
    return Array::IsVectorAtCompileTime || Array::IsRowMajor ? lines : lines.transpose();
  }
};

}  // namespace detail

/// An Eigen::Map of a view on the CPU with two axes, or of one axis as a column. T must match the
/// dtype. It can be written to if the view can.
template <Element T = float, bool Writable>
auto as_eigen(const BasicView<Writable>& x) {
  const int axes = x.shape().axes();
  if (x.device() != Device::cpu || axes < 1 || axes > 2) {
    throw Error(ErrorKind::argument, "Eigen takes one or two axes on the CPU, not shape " +
                                         to_string(x.shape()) + " on " +
                                         std::string(to_string(x.device())));
  }
  using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  using Strides = Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>;
  return Eigen::Map<std::conditional_t<Writable, Matrix, const Matrix>, Eigen::Unaligned, Strides>(
      x.template data<T>(), x.shape()[0], axes == 2 ? x.shape()[1] : 1,
      Strides(x.layout().stride(0), axes == 2 ? x.layout().stride(1) : 1));
}

/// The same for a Tensor, which may not be a temporary.
template <Element T = float, class Owner>
  requires std::is_same_v<std::remove_cvref_t<Owner>, Tensor> && std::is_lvalue_reference_v<Owner>
auto as_eigen(Owner&& tensor) {
  return as_eigen<T>(tensor.view());
}

}  // namespace lockstep

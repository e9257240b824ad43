#pragma once

#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <string>
#include <utility>

#include <lockstep/tensor/view.h>

namespace lockstep {

/// What a new tensor holds, and where: a dtype, a device, or `{dtype, device}`.
struct TensorOptions {
  TensorOptions(DType element = DType::float32, Device where = Device::cpu)
      : dtype(element), device(where) {}
  TensorOptions(Device where) : device(where) {}

  DType dtype = DType::float32;
  Device device;
};

/// A packed, row-major array that owns its memory. It moves, and is copied only by `clone()`.
///
/// It converts to a View for arithmetic and to a Buffer for a collective. Views of it stay valid
/// when it is moved, and until it is destroyed or assigned to.
class Tensor {
 public:
  /// Its memory starts on a boundary of this many bytes.
  static constexpr std::size_t alignment = 256;

  /// No elements.
  Tensor() = default;

  /// The elements of `empty` are unspecified until they are written. The others fill them in.
  static Tensor empty(const Shape& shape, const TensorOptions& options = {});
  static Tensor full(const Shape& shape, double value, const TensorOptions& options = {});
  static Tensor zeros(const Shape& shape, const TensorOptions& options = {}) {
    return full(shape, 0, options);
  }
  static Tensor ones(const Shape& shape, const TensorOptions& options = {}) {
    return full(shape, 1, options);
  }

  /// 0, 1, ..., count - 1.
  static Tensor arange(std::int64_t count, const TensorOptions& options = {});

  /// From values in row-major order: `Tensor::of({2, 2}, {1, 2, 3, 4})`, or a `std::vector`, whose
  /// dtype and device it takes.
  static Tensor of(const Shape& shape, std::initializer_list<double> values,
                   const TensorOptions& options = {});
  static Tensor of(const Shape& shape, const ConstBuffer& values);

  Tensor(Tensor&& other) noexcept : view_(std::exchange(other.view_, {})) {}
  Tensor& operator=(Tensor&& other) noexcept {
    std::swap(view_, other.view_);
    return *this;
  }
  ~Tensor();

  /// A copy on the same device.
  Tensor clone() const;

  /// A copy on `device`, even if this is there already.
  Tensor to(Device device) const;

  /// All its elements.
  View view() & { return view_; }
  ConstView view() const& { return view_; }
  operator View() & { return view_; }
  operator ConstView() const& { return view_; }
  operator Buffer() & { return view_; }
  operator ConstBuffer() const& { return view_; }

  // The rest is View's, for convenience. Here `data` always has a type, by default float.

  const Shape& shape() const { return view_.shape(); }
  std::int64_t elements() const { return view_.elements(); }
  DType dtype() const { return view_.dtype(); }
  Device device() const { return view_.device(); }

  template <Element T = float>
  T* data() {
    return view_.data<T>();
  }
  template <Element T = float>
  const T* data() const {
    return view_.data<T>();
  }

  template <Element T = float>
  T& at(std::initializer_list<std::int64_t> index) {
    return view_.at<T>(index);
  }
  template <Element T = float>
  const T& at(std::initializer_list<std::int64_t> index) const {
    return view_.at<T>(index);
  }

  View slice(int axis, std::int64_t begin, std::int64_t end) & {
    return view_.slice(axis, begin, end);
  }
  ConstView slice(int axis, std::int64_t begin, std::int64_t end) const& {
    return view_.slice(axis, begin, end);
  }
  View select(int axis, std::int64_t index) & { return view_.select(axis, index); }
  ConstView select(int axis, std::int64_t index) const& { return view_.select(axis, index); }
  View transpose(int axis_a = 0, int axis_b = 1) & { return view_.transpose(axis_a, axis_b); }
  ConstView transpose(int axis_a = 0, int axis_b = 1) const& {
    return view_.transpose(axis_a, axis_b);
  }
  View reshape(const Shape& shape) & { return view_.reshape(shape); }
  ConstView reshape(const Shape& shape) const& { return view_.reshape(shape); }

  // A view of a temporary would dangle.
  void view() const&& = delete;
  void slice(int, std::int64_t, std::int64_t) const&& = delete;
  void select(int, std::int64_t) const&& = delete;
  void transpose(int = 0, int = 1) const&& = delete;
  void reshape(const Shape&) const&& = delete;

 private:
  explicit Tensor(const View& owned) : view_(owned) {}

  View view_;
};

/// A ConstView that is still needed after the statement that makes it, so a temporary Tensor does
/// not convert to one.
class LastingView : public ConstView {
 public:
  template <bool Writable>
  LastingView(const BasicView<Writable>& view) : ConstView(view) {}
  LastingView(const Tensor& tensor) : ConstView(tensor.view()) {}
  LastingView(const Tensor&&) = delete;
  template <detail::LastingForeign Array>
  LastingView(Array&& array) : ConstView(array) {}
};

/// Nested brackets, a row to a line. A large array shows only the ends of its axes.
std::string to_string(const ConstView& x);
std::ostream& operator<<(std::ostream& out, const ConstView& x);

}  // namespace lockstep

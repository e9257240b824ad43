#include <algorithm>
#include <array>

#include <lockstep/tensor/ops.h>

#include "base/gpu/waiting.h"
#include "base/numbers.h"
#include "tensor/kernels/cuda/kernels.h"

namespace lockstep::detail::gpu {
namespace {

/// Elements of one dtype, converted to another. All threads take the same branch, so one kernel
/// serves every pair of dtypes at no real cost.
struct Conversion {
  Conversion(const View& to, const ConstView& from)
      : out(to.data()), in(from.data()), out_dtype(to.dtype()), in_dtype(from.dtype()) {}

  LOCKSTEP_FORMULA void operator()(std::int64_t to, std::int64_t from) const {
    with_element_type(in_dtype, [&](auto zero) {
      using From = decltype(zero);
      const auto number = as_number(static_cast<const From*>(in)[from]);
      // All integers go on as int64, so that `store` is compiled only three times.
      store(to, static_cast<Wide<From>>(number));
    });
  }

  template <class Number>
  LOCKSTEP_FORMULA void store(std::int64_t to, Number number) const {
    with_element_type(out_dtype, [&](auto zero) {
      using To = decltype(zero);
      if (fits<To>(number)) {
        static_cast<To*>(out)[to] = from_number<To>(number);
      } else {
        *complaints = Complaint::does_not_fit;
      }
    });
  }

  void* out;
  const void* in;
  DType out_dtype;
  DType in_dtype;
  Complaint* complaints = complaint_box();
};

struct Convert {
  Walk walk;
  Conversion convert;

  LOCKSTEP_FORMULA void operator()(std::int64_t i) const {
    const auto at = walk.offsets_of<2>(i);
    convert(at[0], at[1]);
  }
};

template <class T>
struct Fill {
  Walk walk;
  T* out;
  T value;

  LOCKSTEP_FORMULA void operator()(std::int64_t i) const { out[walk.offsets_of<1>(i)[0]] = value; }
};

struct IndicesOnGpu {
  explicit IndicesOnGpu(const ConstView& indices)
      : first(indices.data<std::int64_t>()), stride(indices.layout().stride(0)) {}
  LOCKSTEP_FORMULA std::int64_t operator[](std::int64_t row) const { return first[row * stride]; }

  const std::int64_t* first;
  std::int64_t stride;
};

/// Indices from the host are passed in the kernel's argument. So a batch needs no upload, and no
/// memory to upload to.
using IndicesByValue = std::array<std::int64_t, 256>;

template <class Indices>
struct TakeRows {
  TakeRows(const ConstView& in, const Indices& rows, const View& out)
      : within_row(std::array{Walk::Operand{out.select(0, 0), true},
                              Walk::Operand{in.select(0, 0), false}}),
        convert(out, in),
        indices(rows),
        width(out.shape().without(0).elements()),
        out_pitch(out.layout().stride(0)),
        in_pitch(in.layout().stride(0)),
        in_rows(in.shape()[0]) {}

  LOCKSTEP_FORMULA void operator()(std::int64_t i) const {
    const std::int64_t row = i / width;
    const std::int64_t source = indices[row];
    if (source < 0 || source >= in_rows) {
      *convert.complaints = Complaint::no_such_row;
      return;
    }
    const auto at = within_row.offsets_of<2>(i - (row * width));
    convert((row * out_pitch) + at[0], (source * in_pitch) + at[1]);
  }

  Walk within_row;
  Conversion convert;
  Indices indices;
  std::int64_t width;
  std::int64_t out_pitch;
  std::int64_t in_pitch;
  std::int64_t in_rows;
};

struct OneHot {
  IndicesOnGpu labels;
  float* out;
  std::int64_t classes;
  std::int64_t row_stride;
  std::int64_t column_stride;
  Complaint* complaints = complaint_box();

  LOCKSTEP_FORMULA void operator()(std::int64_t i) const {
    const std::int64_t row = i / classes;
    const std::int64_t column = i - (row * classes);
    const std::int64_t label = labels[row];
    if (label < 0 || label >= classes) *complaints = Complaint::no_such_class;
    out[(row * row_stride) + (column * column_stride)] = label == column ? 1 : 0;
  }
};

}  // namespace

View convert(const Walk& walk, const View& out, const ConstView& in) {
  launch(out.elements(), Convert{walk, Conversion(out, in)});
  return out;
}

View fill(const View& out, const ConstView& value) {
  const Walk walk(std::array{Walk::Operand{out, true}});
  with_element_type(out.dtype(), [&](auto converted) {
    using T = decltype(converted);
    copy(value, View::of(converted));
    launch(out.elements(), Fill<T>{walk, out.data<T>(), converted});
  });
  return out;
}

View take_rows(const ConstView& in, const ConstView& indices, const View& out) {
  if (out.elements() == 0) return out;
  if (indices.device() == Device::cuda) {
    launch(out.elements(), TakeRows(in, IndicesOnGpu(indices), out));
    return out;
  }
  IndicesByValue some{};
  for (std::int64_t first = 0; first < indices.elements(); first += std::ssize(some)) {
    const std::int64_t count = std::min(std::ssize(some), indices.elements() - first);
    for (std::int64_t i = 0; i < count; ++i) some[i] = indices.at<std::int64_t>({first + i});
    const View rows = out.slice(0, first, first + count);
    launch(rows.elements(), TakeRows(in, some, rows));
  }
  return out;
}

View one_hot(const ConstView& labels, const View& out) {
  launch(out.elements(), OneHot{IndicesOnGpu(labels), out.data<float>(), out.shape()[1],
                                out.layout().stride(0), out.layout().stride(1)});
  return out;
}

}  // namespace lockstep::detail::gpu

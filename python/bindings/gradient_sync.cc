#include <lockstep/tensor/ops.h>
#include <lockstep/trainers/gradient_sync.h>

#include "python/bindings/arrays.h"
#include "python/bindings/waiting.h"

namespace lockstep::python {
namespace {

void sum_into(GradientSync& sync, const nb::callable& compute, nb::handle total) {
  Arrays arrays;
  const Buffer out = arrays.take(total, /*is_written=*/true);
  const Wait wait;
  const auto compute_in_python = [&](const Range& micro_batches, const Buffer& gradient) {
    const nb::gil_scoped_acquire held;
    const nb::ndarray<nb::numpy, float> array(gradient.data(),
                                              {static_cast<std::size_t>(gradient.elements())});
    compute(micro_batches.begin, nb::cast(array, nb::rv_policy::reference));
  };
  copy(ConstView::of(sync.sum_many(1, compute_in_python).gradient), View::of(out));
}

}  // namespace

void bind_gradient_sync(nb::module_& module) {
  nb::class_<GradientSync>(module, "GradientSync")
      .def(nb::new_([](const Group& group, std::int64_t length, int micro_batches) {
        const Wait wait;
        return make_gradient_sync(group, length,
                                  {.strategy = "all-reduce", .micro_batches = micro_batches})
            .release();
      }))
      .def("sum", sum_into);
}

}  // namespace lockstep::python

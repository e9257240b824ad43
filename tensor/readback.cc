#include <lockstep/tensor/readback.h>

#include "base/errors.h"
#include "base/gpu/waiting.h"

namespace lockstep {

namespace gpu = detail::gpu;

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
  if (x.elements() != 1) {
    detail::bad_argument("a Readback takes one element, not shape {}", to_string(x.shape()));
  }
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

#include <lockstep/tensor/readback.h>

#include "comm/errors.h"
#include "comm/gpu/waiting.h"

namespace lockstep {

namespace gpu = detail::gpu;

struct Readback::Landing {
  std::unique_ptr<void, void (*)(void*)> value{gpu::allocate_pinned(sizeof(float)),
                                               gpu::release_pinned};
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
  return *static_cast<const float*>(landing_->value.get());
}

}  // namespace lockstep

#include <mutex>
#include <vector>

#include <lockstep/tensor/readback.h>

#include "comm/errors.h"
#include "comm/gpu/waiting.h"

namespace lockstep {

namespace gpu = detail::gpu;

namespace {

/// Pinned floats that no Readback holds. A copy into one may still be queued, but the next owner's
/// copy comes after it on the same stream.
struct SpareFloats {
  std::mutex mutex;
  std::vector<float*> floats;
};

SpareFloats& spare() {
  static auto& only = *new SpareFloats;
  return only;
}

float* take_float() {
  const std::scoped_lock lock(spare().mutex);
  if (spare().floats.empty()) return static_cast<float*>(gpu::allocate_pinned(sizeof(float)));
  float* const taken = spare().floats.back();
  spare().floats.pop_back();
  return taken;
}

void give_back(float* taken) {
  const std::scoped_lock lock(spare().mutex);
  spare().floats.push_back(taken);
}

}  // namespace

struct Readback::Landing {
  std::unique_ptr<float, void (*)(float*)> value{take_float(), give_back};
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

#include <chrono>

#include <lockstep/comm/pending.h>

#include "comm/gpu/runtime.h"
#include "comm/group/session.h"

namespace lockstep {

Pending& Pending::operator=(Pending&& other) noexcept {
  wait_quietly();
  outcome_ = std::move(other.outcome_);
  session_ = std::move(other.session_);
  handover_ = std::move(other.handover_);
  return *this;
}

Pending::~Pending() {
  if (!outcome_.valid()) return;
  constexpr std::chrono::milliseconds patience(250);
  if (std::uncaught_exceptions() > exceptions_at_start_ &&
      outcome_.wait_for(patience) != std::future_status::ready) {
    session_->abandon();
  }
  wait_quietly();
}

void Pending::wait_quietly() const noexcept {
  if (!outcome_.valid()) return;
  outcome_.wait();
  try {
    if (handover_) handover_->hold_up(detail::gpu::Stream::compute);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): CUDA repeats it at the next call.
  }
}

void Pending::wait() const {
  try {
    if (outcome_.valid()) outcome_.get();
  } catch (const Error&) {
    session_->note_failure_seen();
    throw;
  }
  if (handover_) handover_->hold_up(detail::gpu::Stream::compute);
}

bool Pending::done() const {
  return !outcome_.valid() ||
         outcome_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

}  // namespace lockstep

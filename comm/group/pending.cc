#include <chrono>

#include <lockstep/comm/pending.h>

#include "comm/group/session.h"

namespace lockstep {

Pending& Pending::operator=(Pending&& other) noexcept {
  if (outcome_.valid()) outcome_.wait();
  outcome_ = std::move(other.outcome_);
  session_ = std::move(other.session_);
  return *this;
}

Pending::~Pending() {
  if (!outcome_.valid()) return;
  constexpr std::chrono::milliseconds patience(250);
  if (std::uncaught_exceptions() > exceptions_at_start_ &&
      outcome_.wait_for(patience) != std::future_status::ready) {
    session_->abandon();
  }
  outcome_.wait();
}

void Pending::wait() const {
  try {
    if (outcome_.valid()) outcome_.get();
  } catch (const Error&) {
    session_->note_failure_seen();
    throw;
  }
}

bool Pending::done() const {
  return !outcome_.valid() ||
         outcome_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

}  // namespace lockstep

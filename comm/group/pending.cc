#include <chrono>

#include <lockstep/comm/pending.h>

namespace lockstep {

Pending& Pending::operator=(Pending&& other) noexcept {
  if (outcome_.valid()) outcome_.wait();
  outcome_ = std::move(other.outcome_);
  return *this;
}

Pending::~Pending() {
  if (outcome_.valid()) outcome_.wait();
}

void Pending::wait() const {
  if (outcome_.valid()) outcome_.get();
}

bool Pending::done() const {
  return !outcome_.valid() ||
         outcome_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

}  // namespace lockstep

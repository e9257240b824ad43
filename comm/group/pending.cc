#include <lockstep/base/detail/kernel.h>
#include <lockstep/comm/pending.h>

#include "base/gpu/waiting.h"
#include "comm/group/session.h"

namespace lockstep {

Pending::Pending(std::shared_ptr<detail::Session> session, std::uint64_t ticket,
                 std::shared_ptr<detail::gpu::Event> handover)
    : session_(std::move(session)),
      ticket_(ticket),
      handover_(std::move(handover)),
      stream_(detail::gpu::compute_stream) {}

Pending& Pending::operator=(Pending&& other) noexcept {
  const Pending dropped(std::move(*this));
  session_ = std::move(other.session_);
  ticket_ = other.ticket_;
  handover_ = std::move(other.handover_);
  stream_ = other.stream_;
  return *this;
}

Pending::~Pending() {
  if (!session_ || session_->link().is_inherited()) return;
  if (std::uncaught_exceptions() > exceptions_at_start_ &&
      !session_->executor().ends_within(ticket_, Seconds(0.25))) {
    session_->abandon();
  }
  session_->executor().wait(ticket_);
  // The buffers may be freed next, and later work on the operation's own stream may then get them.
  void* const current = std::exchange(detail::gpu::compute_stream, stream_);
  try {
    if (handover_) handover_->hold_up(detail::gpu::Stream::compute);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): CUDA repeats it at the next call.
  }
  detail::gpu::compute_stream = current;
}

void Pending::wait() const {
  if (!session_) return;
  session_->wait(ticket_);
  if (!handover_) return;
  handover_->hold_up(detail::gpu::Stream::compute);
  detail::gpu::throw_if_spoiled();
}

bool Pending::done() const {
  if (!session_) return true;
  session_->link().check_not_inherited();
  if (!session_->executor().ends_within(ticket_, {})) return false;
  if (!handover_) return true;
  // Work that was aborted ends too, and the program would go on to read what it left.
  const bool has_ended = handover_->is_reached();
  detail::gpu::throw_if_spoiled();
  return has_ended;
}

}  // namespace lockstep

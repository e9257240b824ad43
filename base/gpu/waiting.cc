#include "base/gpu/waiting.h"

#include <array>
#include <atomic>
#include <forward_list>
#include <utility>

#include "base/errors.h"

namespace lockstep {
namespace detail::gpu {
namespace {

std::atomic<const Error*> spoiled_by = nullptr;
std::atomic<Complaint*> box_in_use = nullptr;

}  // namespace

void throw_if_spoiled() {
  if (const Error* cause = spoiled_by) throw Error(*cause);
}

// These look for spoiled results last, since results are spoiled before the abort that lets their
// work finish.
void wait_for(Stream stream) {
  poll_until([&] { return is_idle(stream) || spoiled_by != nullptr; });
  throw_if_spoiled();
}

void wait_for(const Event& event) {
  poll_until([&] { return event.is_reached() || spoiled_by != nullptr; });
  throw_if_spoiled();
}

void spoil(const Error& cause) {
  // Never freed, since another thread may be reading one.
  static auto& causes = *new std::forward_list<Error>;
  if (spoiled_by == nullptr) spoiled_by = &causes.emplace_front(cause);
}

void recover() {
  if (spoiled_by.exchange(nullptr) == nullptr) return;
  wait_for(Stream::comm);
  wait_for(Stream::compute);
  if (Complaint* const box = box_in_use) *box = Complaint::none;
}

Complaint* complaint_box() {
  static Complaint* const box = box_in_use = new (allocate_pinned(sizeof(Complaint))) Complaint();
  return box;
}

void throw_if_complained() {
  Complaint* const box = box_in_use;
  if (box == nullptr || std::atomic_ref(*box).load() == Complaint::none) return;
  // Until the queue is empty, more of the same may come.
  wait_for(Stream::compute);
  constexpr std::array findings{"", "take_rows was given a row that is not there",
                                "a label is not among the classes that there are, counting from 0",
                                "a value does not fit the integer dtype that it was converted to"};
  bad_argument("{}. The GPU found this in earlier work; on the CPU, the error quotes the value",
               findings.at(static_cast<std::size_t>(std::exchange(*box, Complaint::none))));
}

}  // namespace detail::gpu

void wait_for_gpu() {
  detail::gpu::wait_for(detail::gpu::Stream::compute);
  detail::gpu::throw_if_complained();
}

}  // namespace lockstep

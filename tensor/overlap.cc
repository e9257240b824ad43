// Whether two views have a byte in common, which their strides decide.
//
// Count a byte of `a` forward from its first byte, and a byte of `b` back from its last. They are
// the same byte if the two counts add up to the distance between those ends. So the question is
// whether steps along the axes of both views can add up to that distance.
#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <span>

#include <lockstep/tensor/checks.h>

namespace lockstep {
namespace {

struct Steps {
  std::int64_t bytes = 0;  ///< In one step.
  std::int64_t most = 0;
};

/// The longest `steps` come first, and all together go as far as `reach`. In two parts of one
/// tensor, the shorter steps then leave only a few choices for each longer one.
bool add_up_to(std::span<const Steps> steps, std::int64_t reach, std::int64_t distance) {
  if (reach == 0) return distance == 0;
  const auto [bytes, most] = steps.front();
  const std::int64_t rest = reach - (bytes * most);
  for (std::int64_t taken = std::min(most, distance / bytes);
       taken >= 0 && distance - (taken * bytes) <= rest; --taken) {
    if (add_up_to(steps.subspan(1), rest, distance - (taken * bytes))) return true;
  }
  return false;
}

std::int64_t element_bytes(const ConstView& x) {
  return static_cast<std::int64_t>(size_of(x.dtype()));
}

std::int64_t reach_of(const ConstView& x) { return (x.layout().extent() * element_bytes(x)) - 1; }

}  // namespace

bool share_memory(const ConstView& a, const ConstView& b) {
  const std::int64_t distance = reinterpret_cast<std::intptr_t>(b.data()) + reach_of(b) -
                                reinterpret_cast<std::intptr_t>(a.data());
  const std::int64_t reach = reach_of(a) + reach_of(b);
  if (distance < 0 || distance > reach || a.elements() == 0 || b.elements() == 0) return false;

  std::array<Steps, (2 * Shape::max_axes) + 1> steps{
      {{1, element_bytes(a) + element_bytes(b) - 2}}};
  for (const ConstView* view : {&a, &b}) {
    for (int axis = 0; axis < view->shape().axes(); ++axis) {
      // Axes with the same stride count as one longer axis.
      const std::int64_t bytes = view->layout().stride(axis) * element_bytes(*view);
      Steps& same = *std::ranges::find_if(
          steps, [&](const Steps& one) { return one.bytes == bytes || one.bytes == 0; });
      same = {bytes, bytes == 0 ? 0 : same.most + view->shape()[axis] - 1};
    }
  }
  std::ranges::sort(steps, std::greater(), &Steps::bytes);
  return add_up_to(steps, reach, distance);
}

}  // namespace lockstep

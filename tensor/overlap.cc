#include <algorithm>
#include <cstdint>
#include <vector>

#include "tensor/operands.h"

namespace lockstep::detail {
namespace {

std::uintptr_t first_byte(const ConstView& x) { return reinterpret_cast<std::uintptr_t>(x.data()); }

std::uintptr_t past_last_byte(const ConstView& x) {
  return first_byte(x) + (x.layout().extent() * size_of(x.dtype()));
}

void list_addresses(const ConstView& x, std::vector<std::uintptr_t>& addresses) {
  if (x.shape().axes() == 0) {
    addresses.push_back(first_byte(x));
    return;
  }
  for (std::int64_t i = 0; i < x.shape()[0]; ++i) list_addresses(x.select(0, i), addresses);
}

}  // namespace

bool share_memory(const ConstView& a, const ConstView& b) {
  if (std::max(first_byte(a), first_byte(b)) >= std::min(past_last_byte(a), past_last_byte(b))) {
    return false;
  }
  if (a.packed() && b.packed()) return true;

  // Interleaved, like two columns of one matrix. That is rare enough to settle element by element.
  std::vector<std::uintptr_t> of_a;
  std::vector<std::uintptr_t> of_b;
  list_addresses(a, of_a);
  list_addresses(b, of_b);
  std::ranges::sort(of_a);
  return std::ranges::any_of(of_b, [&](std::uintptr_t address) {
    const auto next = std::ranges::upper_bound(of_a, address - size_of(a.dtype()));
    return next != of_a.end() && *next < address + size_of(b.dtype());
  });
}

}  // namespace lockstep::detail

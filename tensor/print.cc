#include <algorithm>
#include <ostream>
#include <type_traits>

#include <fmt/format.h>
#include <xxhash.h>

#include <lockstep/tensor/ops.h>

#include "base/numbers.h"

namespace lockstep {
namespace {

constexpr std::int64_t most_shown_whole = 1000;
constexpr std::int64_t shown_at_each_end = 3;

std::string format_element(const ConstView& x) {
  return detail::with_element_type(x.dtype(), [&]<class T>(T) {
    if constexpr (std::is_integral_v<T>) {
      return std::to_string(x.at<T>({}));
    } else {
      return fmt::format("{:g}", detail::as_number(x.at<T>({})));
    }
  });
}

/// Lays out an array with its elements padded to `width`, which it raises to the widest that it
/// met.
struct Printer {
  bool abridged;
  std::size_t width = 0;

  std::string print(const ConstView& x, std::size_t depth) {
    const int axes = x.shape().axes();
    if (axes == 0) {
      const std::string text = format_element(x);
      width = std::max(width, text.size());
      return fmt::format("{:>{}}", text, width);
    }
    const std::string separator =
        axes == 1 ? ", " : "," + std::string(axes - 1, '\n') + std::string(depth + 1, ' ');
    const std::int64_t length = x.shape()[0];
    std::string text = "[";
    for (std::int64_t i = 0; i < length; ++i) {
      if (i > 0) text += separator;
      if (abridged && i == shown_at_each_end && length > 2 * shown_at_each_end) {
        text += "..." + separator;
        i = length - shown_at_each_end;
      }
      text += print(x.select(0, i), depth + 1);
    }
    return text + "]";
  }
};

}  // namespace

std::string fingerprint(const ConstBuffer& buffer) {
  if (buffer.device() != Device::cpu) return fingerprint(to(ConstView::of(buffer), Device::cpu));
  return fmt::format("{:016x}", XXH3_64bits(buffer.data(), buffer.bytes()));
}

std::string to_string(const ConstView& x) {
  if (x.elements() == 0) return "[]";
  if (x.device() != Device::cpu) return to_string(to(x, Device::cpu));
  Printer printer{x.elements() > most_shown_whole};
  printer.print(x, 0);  // Finds the width.
  return printer.print(x, 0);
}

std::ostream& operator<<(std::ostream& out, const ConstView& x) { return out << to_string(x); }

}  // namespace lockstep

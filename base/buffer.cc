#include <lockstep/base/buffer.h>

#include "base/errors.h"

std::string_view lockstep::to_string(Device device) {
  return device == Device::cuda ? "cuda" : "cpu";
}

namespace lockstep::detail {

void check_slice(std::int64_t begin, std::int64_t end, const Shape& shape) {
  if (begin < 0 || begin > end || end > shape.elements()) {
    bad_argument("elements {} up to {} are not within shape {}", begin, end, to_string(shape));
  }
}

void check_dtype(DType actual, DType wanted) {
  if (actual != wanted) {
    bad_argument("expected {} elements, but got {}", to_string(wanted), to_string(actual));
  }
}

}  // namespace lockstep::detail

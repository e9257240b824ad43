#include <fmt/ranges.h>

#include <lockstep/comm/buffer.h>
#include <lockstep/comm/parts.h>

#include "comm/errors.h"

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

void check_lengths(const std::vector<std::int64_t>& lengths, const Shape& shape) {
  std::int64_t left = shape.elements();
  bool fit = true;
  for (const std::int64_t length : lengths) {
    fit = fit && length >= 0 && length <= left;
    if (fit) left -= length;
  }
  if (!fit || left != 0) {
    bad_argument("cannot cut {} elements into parts of {}", shape.elements(),
                 fmt::join(lengths, ", "));
  }
}

void refuse_part(int member, std::int64_t count) {
  bad_argument("there is no part {} among {}", member, count);
}

Shape part_shape(const Shape& whole, int size) {
  if (whole.axes() < 2 || whole[0] % size != 0) return {whole.elements() / size};
  return whole[0] == size ? whole.without(0) : whole.with(0, whole[0] / size);
}

}  // namespace lockstep::detail

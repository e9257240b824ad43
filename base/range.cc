#include <lockstep/base/range.h>

#include "base/errors.h"

namespace lockstep {

Range share_of(std::int64_t count, std::int64_t parts, std::int64_t index) {
  if (count < 0 || index < 0 || index >= parts) {
    detail::bad_argument("there is no part {} when {} things are cut into {}", index, count, parts);
  }
  // floor(i * count / parts), without the large product.
  const auto boundary = [&](std::int64_t i) {
    return (i * (count / parts)) + (i * (count % parts) / parts);
  };
  return {boundary(index), boundary(index + 1)};
}

}  // namespace lockstep

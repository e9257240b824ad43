#pragma once

#include <cstdint>

namespace lockstep {

/// The numbers from `begin` up to `end`.
struct Range {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  std::int64_t size() const { return end - begin; }
  bool operator==(const Range&) const = default;
};

/// Part `index` when `count` things are cut into `parts` runs that differ in size by at most one.
/// It is from floor(index count / parts) up to where the next begins.
Range share_of(std::int64_t count, std::int64_t parts, std::int64_t index);

}  // namespace lockstep

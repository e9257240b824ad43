#pragma once

#include <cstdint>
#include <vector>

#include <lockstep/tensor/view.h>

namespace lockstep {

/// What random numbers are for. Each purpose has streams of its own, so a program that keeps to
/// `general` never repeats Lockstep's numbers. Saved runs depend on these values.
enum class RandomUse : std::uint8_t { general, weights, layer, shuffle, data, sampling };

/// An endless sequence of random numbers that has no state: its i-th number is a function of these
/// four fields and of i (Philox). So any rank can compute any part of it, and gets the same.
struct RandomStream {
  std::uint64_t seed = 0;
  RandomUse use = RandomUse::general;
  std::uint64_t step = 0;
  std::uint64_t index = 0;  ///< Of the layer, the parameter or the like.

  /// Fills packed float32 `out` with the numbers from position `first` on, uniform in [0, 1).
  /// Returns `out`.
  View uniform(const View& out, std::int64_t first = 0) const;

  /// The same with a standard normal distribution.
  View normal(const View& out, std::int64_t first = 0) const;

  /// Makes `order` a random permutation of 0 up to its size.
  void permute(std::vector<std::int64_t>& order) const;

  /// Fills `choices` with numbers from 0 up to `count`, which may repeat.
  void choose(std::vector<std::int64_t>& choices, std::int64_t count) const;
};

}  // namespace lockstep

#include <cmath>
#include <numbers>
#include <numeric>

#include <lockstep/base/detail/kernel.h>

#define R123_CUDA_DEVICE LOCKSTEP_FORMULA
#include <Random123/philox.h>

#include <lockstep/tensor/math.h>
#include <lockstep/tensor/random.h>

#include "base/errors.h"

namespace lockstep {
namespace {

/// A stream as 64-bit words, which Philox makes four at a time.
class Words {
 public:
  LOCKSTEP_FORMULA explicit Words(const RandomStream& stream) : stream_(stream) {}

  LOCKSTEP_FORMULA std::uint64_t at(std::uint64_t position) {
    if (position / 4 != block_number_) {
      block_number_ = position / 4;
      block_ = r123::Philox4x64()({{block_number_, stream_.step, stream_.index, 0}},
                                  {{stream_.seed, static_cast<std::uint64_t>(stream_.use)}});
    }
    return block_.v[position % 4];
  }

 private:
  const RandomStream& stream_;
  std::uint64_t block_number_ = ~std::uint64_t{0};
  r123::Philox4x64::ctr_type block_{};
};

/// 24 bits of one half of `word`, which is all that a float in [0, 1) can hold evenly.
LOCKSTEP_FORMULA float unit_interval(std::uint64_t word, std::uint64_t half) {
  return static_cast<float>((word >> (32 * half)) & 0xFFFFFF) * 0x1p-24F;
}

enum class Distribution : std::uint8_t { uniform, normal };

template <Distribution Kind>
LOCKSTEP_FORMULA float number_at(Words& words, std::uint64_t position) {
  if (Kind == Distribution::uniform) return unit_interval(words.at(position / 2), position % 2);
  // Box and Muller's transform.
  constexpr float turn = 2 * std::numbers::pi_v<float>;
  const std::uint64_t word = words.at(position);
  const float radius = std::sqrt(-2 * math::log(1 - unit_interval(word, 0)));
  return radius * math::cos(turn * unit_interval(word, 1));
}

template <Distribution Kind>
struct DrawOne {
  RandomStream stream;
  float* values;
  std::int64_t first;

  LOCKSTEP_FORMULA void operator()(std::int64_t i) const {
    Words words(stream);
    values[i] = number_at<Kind>(words, first + i);
  }
};

template <Distribution Kind>
View draw_all(const RandomStream& stream, const View& out, std::int64_t first) {
  if (first < 0) detail::bad_argument("a random stream has no position {}", first);
  auto* const values = Buffer(out).data<float>();
  if (out.device() == Device::cuda) {
    detail::gpu::launch(out.elements(), DrawOne<Kind>{stream, values, first});
    return out;
  }
  Words words(stream);
  for (std::int64_t i = 0; i < out.elements(); ++i) values[i] = number_at<Kind>(words, first + i);
  return out;
}

}  // namespace

View RandomStream::uniform(const View& out, std::int64_t first) const {
  return draw_all<Distribution::uniform>(*this, out, first);
}

View RandomStream::normal(const View& out, std::int64_t first) const {
  return draw_all<Distribution::normal>(*this, out, first);
}

void RandomStream::choose(std::vector<std::int64_t>& choices, std::int64_t count) const {
  if (count < 1) detail::bad_argument("there is nothing to choose among {} things", count);
  Words words(*this);
  for (std::size_t i = 0; i < choices.size(); ++i)
    choices[i] = static_cast<std::int64_t>(words.at(i) % count);
}

// By hand, because std::shuffle differs between standard libraries.
void RandomStream::permute(std::vector<std::int64_t>& order) const {
  std::iota(order.begin(), order.end(), std::int64_t{0});
  Words words(*this);
  for (std::size_t i = 1; i < order.size(); ++i) std::swap(order[i], order[words.at(i) % (i + 1)]);
}

}  // namespace lockstep

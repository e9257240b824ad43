#include <array>

#include <Eigen/Core>

#include <lockstep/base/dtype.h>

namespace lockstep {

using Eigen::numext::bit_cast;

Float16::Float16(float value) : bits(bit_cast<std::uint16_t>(Eigen::half(value))) {}
Float16::operator float() const { return bit_cast<Eigen::half>(bits); }

BFloat16::BFloat16(float value) : bits(bit_cast<std::uint16_t>(Eigen::bfloat16(value))) {}
BFloat16::operator float() const { return bit_cast<Eigen::bfloat16>(bits); }

std::string_view to_string(DType dtype) {
  constexpr std::array names{"uint8",   "int8",     "int32",   "int64",
                             "float16", "bfloat16", "float32", "float64"};
  return names.at(static_cast<std::size_t>(dtype));
}

}  // namespace lockstep

// A record frames one protobuf Event. Six fields are too few to take on a protobuf library.
#include <bit>

#include "base/wire.h"
#include "trainers/runs/metrics.h"

namespace lockstep::detail {
namespace {

std::string varint(std::uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

std::string field(int number, std::int64_t value) { return varint(number << 3) + varint(value); }
std::string field(int number, double value) {
  return varint((number << 3) | 1) + wire::encode(value);
}
std::string field(int number, float value) {
  return varint((number << 3) | 5) + wire::encode(value);
}
std::string field(int number, const std::string& bytes) {
  return varint((number << 3) | 2) + varint(bytes.size()) + bytes;
}

/// `bytes`, and then their masked CRC-32C.
std::string checked(const std::string& bytes) {
  std::uint32_t crc = ~0U;
  for (const unsigned char byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) * 0x82F63B78);
  }
  return bytes + wire::encode<std::uint32_t>(std::rotr(~crc, 15) + 0xA282EAD8);
}

std::string record(const std::string& event) {
  return checked(wire::encode<std::uint64_t>(event.size())) + checked(event);
}

}  // namespace

std::string tensorboard_start(double time) {
  return record(field(1, time) + field(3, std::string("brain.Event:2")));
}

std::string tensorboard_scalars(double time, std::int64_t step, const Figures& values) {
  std::string summary;
  for (const auto& [tag, value] : values)
    summary += field(1, field(1, tag) + field(2, static_cast<float>(value)));
  return record(field(1, time) + field(2, step) + field(5, summary));
}

}  // namespace lockstep::detail

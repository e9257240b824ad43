// A sequential model of every collective, and the means to check a real Group against it.
//
// Every member's input is a known function of (salt, member, position), so each member can work out
// alone what it should end up with. Values are small whole numbers, exact in every dtype.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include <lockstep/comm/group.h>

#include "base/gpu/memory.h"

namespace lockstep::testing {

enum class Call : std::uint8_t {
  barrier,
  broadcast,
  all_reduce,
  reduce,
  gather,
  scatter,
  all_gather,
  reduce_scatter,
  all_to_all,
  send_recv,  ///< Around a ring, `root` places at a time.
};

/// One call, described alike on every member.
struct Step {
  Call call = Call::barrier;
  DType dtype = DType::float32;
  std::int64_t length = 0;  ///< Of a part; with `uneven`, parts run from 0 to about this.
  int root = 0;
  ReduceOp op = ReduceOp::sum;
  bool uneven = false;
  bool listed = false;  ///< Parts are separate arrays, not slices of one.
  int salt = 0;
};

std::string to_string(const Step& step);

/// Elements of any dtype, with guard bytes on both sides.
class Array {
 public:
  Array(DType dtype, const std::vector<double>& values, Device device = Device::cpu);
  Buffer buffer();

  /// Throws if the guards were written to.
  std::vector<double> values() const;

 private:
  DType dtype_;
  detail::Scratch memory_{detail::gpu::Stream::compute};
  Buffer bytes_;  ///< With the guards.
};

/// One member's buffers for a Step, on the group's device, and what they must hold afterwards.
class Trial {
 public:
  Trial(Group group, const Step& step);

  void run();
  Pending start();

  /// Empty if the outputs are right and the inputs untouched.
  std::string complaint() const;

 private:
  using Values = std::vector<double>;

  /// One side of the call: an array for each part, or one for all.
  struct Side {
    std::vector<Array> arrays;
    std::vector<Values> expected;
    Parts parts;
  };

  std::int64_t length(int from, int to) const;
  Values sent(int from, int to) const;
  Values reduced(int to) const;
  Side make_side(std::vector<Values> before, std::vector<Values> after) const;

  Group group_;
  Step step_;
  Side in_;
  Side out_;
};

}  // namespace lockstep::testing

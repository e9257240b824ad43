#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/comm/group.h>

namespace lockstep {

/// The numbers from `begin` up to `end`.
struct Range {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  std::int64_t size() const { return end - begin; }
  bool operator==(const Range&) const = default;
};

/// Part `index` when `count` things are cut into `parts` runs that differ in size by at most one.
Range share_of(std::int64_t count, std::int64_t parts, std::int64_t index);

/// Adds up the gradients of a step's micro-batches across a group.
///
/// Float addition is not associative, so a sum depends on its order. Here the order is one fixed
/// binary tree over the micro-batches, whoever computes them. The sum therefore has the same bits
/// for every group size. It needs nothing of Lockstep's tensors or layers.
class GradientSync {
 public:
  /// Overwrites all of `gradient`, which is float32 and 256-byte aligned, with one micro-batch's.
  using Compute = std::function<void(int micro_batch, const Buffer& gradient)>;

  virtual ~GradientSync() = default;

  /// A collective. Calls `compute` for each of this member's micro-batches, in order, and returns
  /// the sum over all members' micro-batches. The caller may change it; it lasts until the next
  /// call.
  virtual Buffer sum(const Compute& compute) = 0;
};

/// The names that `make_gradient_sync` takes.
std::vector<std::string> sync_strategies();

/// For gradients of `length` floats on `device`. Each member gets a contiguous run of the
/// `micro_batches`; members beyond that number get none.
std::unique_ptr<GradientSync> make_gradient_sync(std::string_view strategy, const Group& group,
                                                 std::int64_t length, int micro_batches,
                                                 Device device = Device::cpu);

}  // namespace lockstep

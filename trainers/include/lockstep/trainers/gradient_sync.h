#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/base/range.h>
#include <lockstep/comm/group.h>

namespace lockstep {

namespace detail {
class Strategy;
}

/// Float addition is not associative, so a sum depends on its order.
enum class SumOrder : std::uint8_t {
  /// One binary tree over the micro-batches, whoever computes them. The sum has the same bits for
  /// every group size, strategy, backend and machine.
  fixed,

  /// The backend's own reductions, which move less. A Trainer on a GPU then also multiplies with
  /// cuBLAS. All members still get the same bits.
  any,
};

/// The enumerator's name, such as "fixed".
std::string_view to_string(SumOrder order);

/// The names of the strategies: "master-worker", "all-reduce" and "sharded".
std::vector<std::string> sync_strategies();

/// The same on every member.
struct SyncOptions {
  std::string strategy = "master-worker";  ///< One of `sync_strategies()`.
  SumOrder sum_order = SumOrder::fixed;

  /// Each member gets a contiguous run of them; members beyond this number get none. If unset, 8
  /// in the fixed order, and else one for each member.
  std::optional<int> micro_batches;

  /// Floats behind the gradient, such as a loss, whose sums every member gets.
  std::int64_t extras = 0;

  Device device = Device::cpu;  ///< Where the buffers are.

  /// How many floats are sent at once. If unset, "all-reduce" sends an eighth of the
  /// gradient, but from 1 to 25 MiB, and "master-worker" all of it. It has no effect on "sharded",
  /// or on one host, within which nothing is sent.
  std::optional<std::int64_t> bucket_length;
};

/// Adds up the gradients of a step's micro-batches across a group. It works on plain float32
/// buffers, and needs nothing of Lockstep's tensors or layers. With any strategy, a step is:
///
///     const auto [gradient, extras] = sync->sum(compute);
///     update(weights.slice(sync->owned().begin, sync->owned().end), gradient);
///     sync->share_weights(weights);
class GradientSync {
 public:
  /// Overwrites all of `out`, which is 256-byte aligned, with one micro-batch's gradient and
  /// extras.
  using Compute = std::function<void(int micro_batch, const Buffer& out)>;

  /// Over all members' micro-batches. The caller may change them. They last until the next `sum`.
  struct Sums {
    Buffer gradient;  ///< Its `owned()` part.
    Buffer extras;
  };

  /// Like Compute, but for several consecutive micro-batches, which are always one node of the sum
  /// tree. It must write the sum of their gradients, added in the tree's order. A Model computes
  /// that sum if its Pass has `micro_batch_ends`.
  using ComputeMany = std::function<void(const Range& micro_batches, const Buffer& out)>;

  /// Like Sums, but only to read, since the members of a host may share this memory.
  struct ConstSums {
    ConstBuffer gradient;
    ConstBuffer extras;
  };

  virtual ~GradientSync() = default;

  /// How many a step has, over all members.
  virtual int micro_batches() const = 0;

  /// The weights that this member updates: all of them or, under "sharded", a slice that may be
  /// empty.
  virtual Range owned() const = 0;

  /// A collective. Calls `compute` for each of this member's micro-batches, in order.
  virtual Sums sum(const Compute& compute) = 0;

  /// A faster `sum` that gives the same bits. Each call of `compute` covers up to
  /// `most_micro_batches`, and sums that lie in shared memory are not copied out of it.
  virtual ConstSums sum_many(int most_micro_batches, const ComputeMany& compute) = 0;

  /// The latest sums, in memory that this member may change. They are copied if they were shared.
  virtual Sums writable_sums() = 0;

  /// `compute` may call this to say that `out` is final from element `first` to its end. That part
  /// can then travel while the rest is computed, so neither read nor write it again.
  virtual void done_from(std::int64_t first) = 0;

  /// A collective. Puts the norm of the latest sum's whole gradient into one float, with the same
  /// bits under every strategy.
  virtual void norm(const Buffer& out) = 0;

  /// A collective. Gives every member what the others have updated.
  virtual void share_weights(const Buffer& weights) = 0;

 private:
  // Nobody else derives from it, so it can gain functions.
  friend class detail::Strategy;
  GradientSync() = default;
};

/// For gradients of `length` floats. Throws Error if an option is out of range.
std::unique_ptr<GradientSync> make_gradient_sync(const Group& group, std::int64_t length,
                                                 const SyncOptions& options = {});

}  // namespace lockstep

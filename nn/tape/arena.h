// The memory of a pass. A block is used again as soon as nothing holds it, and all blocks are kept
// for the next pass, which therefore allocates nothing.
#pragma once

#include <map>
#include <utility>
#include <vector>

#include <lockstep/tensor/tensor.h>

namespace lockstep::detail {

class Arena;

/// For memory that the caller allocated, and that nothing else reads.
inline View writable(const ConstView& x) {
  return {const_cast<void*>(x.data()), x.dtype(), x.layout(), x.device()};
}

/// A view that keeps its block from being used again. A view of other memory holds nothing.
class Held {
 public:
  Held() = default;
  Held(Arena& arena, const ConstView& view);
  Held(const Held&) = delete;
  Held(Held&& other) noexcept { *this = std::move(other); }
  Held& operator=(Held&& other) noexcept;
  ~Held() { let_go(); }

  /// After `let_go`, only its shape may be used.
  const ConstView& view() const { return view_; }
  void let_go() noexcept;

  /// Whether nothing else can read these elements, so that they may be overwritten.
  bool is_only_holder() const;

 private:
  ConstView view_;
  Arena* arena_ = nullptr;
  std::size_t block_ = 0;
};

class Arena {
 public:
  explicit Arena(Device device) : device_(device) {}

  /// Begins a pass. No Held of the last one may be left, except the temporaries.
  void reset(Device device);
  Device device() const { return device_; }

  /// Packed memory, which is held as a temporary.
  View allocate(const Shape& shape, DType dtype = DType::float32);

  /// `x` itself, or a temporary copy that has no gaps.
  ConstView packed(const ConstView& x);

  /// The tensor lives until the next `reset`.
  View keep(Tensor tensor) { return kept_.emplace_back(std::move(tensor)); }

  /// The temporaries are a stack. An operation lets go of those that it has added.
  ConstView add_temporary(Held held) { return temporaries_.emplace_back(std::move(held)).view(); }
  Held take_temporary();
  std::size_t temporaries() const { return temporaries_.size(); }
  void drop_temporaries(std::size_t keep) { temporaries_.resize(keep); }

  bool owns(const ConstView& view) const;
  std::size_t bytes() const;

 private:
  friend class Held;

  struct Block {
    Tensor memory;
    std::int64_t elements = 0;  ///< That this pass asked for.
    int holders = 0;
  };

  std::size_t take_block(std::int64_t elements);

  Device device_;
  std::vector<Tensor> kept_;
  std::vector<Block> blocks_;
  std::map<const void*, std::size_t> by_end_;  ///< Each block's number, by the address after it.
  std::size_t blocks_used_ = 0;
  std::vector<std::size_t> free_;  ///< Blocks that this pass has used and let go of.
  std::vector<Held> temporaries_;
};

}  // namespace lockstep::detail

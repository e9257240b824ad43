#pragma once

#include <cstdint>
#include <memory>

#include <lockstep/tensor/view.h>

namespace lockstep {

/// Brings one float32, such as a loss, to the host without stalling the GPU: start now, queue more
/// work, and look later. On the CPU it is a plain copy.
class Readback {
 public:
  Readback();
  Readback(Readback&&) noexcept;
  Readback& operator=(Readback&&) noexcept;
  ~Readback();

  /// Takes the value that the one element of `x` has after the work queued so far.
  void start(const ConstView& x);

  /// Waits for that work, and for none that came later. Throws Error if it failed.
  float value() const;

 private:
  struct Landing;

  std::unique_ptr<Landing> landing_;  ///< Only while the values come from the GPU.
  float value_ = 0;
};

}  // namespace lockstep

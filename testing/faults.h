#pragma once

#include <vector>

#include <lockstep/testing/ranks.h>

namespace lockstep::testing {

/// While it lives, this rank suffers those of `faults` that are its own.
class FaultInjector {
 public:
  FaultInjector(const Group& world, std::vector<Fault> faults);
  ~FaultInjector();
  FaultInjector(const FaultInjector&) = delete;
  FaultInjector& operator=(const FaultInjector&) = delete;

  /// A test whose fault never came would prove nothing, so that fails it.
  void expect_all_came() const;

 private:
  void before_call() const;

  Group world_;
  std::vector<Fault> faults_;
};

}  // namespace lockstep::testing

// The processor cores that this process may use, and the claiming of some for a job.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/os/descriptor.h"

namespace lockstep::detail {

/// The numbers in the calling thread's affinity mask, ascending.
std::vector<int> allowed_cores();

/// The tightest limit on this process's cgroup and those above it, in whole cores but at least 1.
/// `root` stands for "/".
std::optional<int> core_quota(const std::filesystem::path& root = "/");

/// How many cores it can keep busy.
int usable_cores();

/// For a thread that wakes often and does little. Linux 6.12 and later then let it interrupt one
/// that computes, so it need not wait milliseconds for a core. It gets no more time in all.
void ask_for_short_turns();

/// While it lives, keeps the thread that made it, and those which that starts, on one core.
class Pin {
 public:
  explicit Pin(int core);
  ~Pin();
  Pin(const Pin&) = delete;
  Pin& operator=(const Pin&) = delete;

 private:
  int thread_;
  std::vector<int> before_;
};

/// Cores that no other Lockstep job will take while this lives. A claim is a name in the abstract
/// socket namespace, so it ends with its process, however that ends.
class CoreClaim {
 public:
  CoreClaim() = default;

  /// Takes `count` of `candidates`, or none if too few are free. A core's first hardware thread
  /// goes before any second one.
  CoreClaim(std::vector<int> candidates, int count, const std::string& name = "lockstep-core");

  const std::vector<int>& cores() const { return cores_; }

 private:
  std::vector<int> cores_;
  std::vector<Descriptor> names_;
};

}  // namespace lockstep::detail

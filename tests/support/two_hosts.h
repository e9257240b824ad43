#pragma once

#include <array>
#include <memory>
#include <string>
#include <vector>

#include <lockstep/testing/program.h>

namespace lockstep::testing {

/// Two hosts, named host0 and host1, joined by one link and to nothing else. Each is a network
/// namespace that lives only as long as this object.
class TwoHosts {
 public:
  /// Whether this process may make namespaces, and has `ip`.
  static bool possible();

  TwoHosts();

  static std::string ipv4(int host) { return "10.77.0." + std::to_string(host + 1); }
  static std::string ipv6(int host) { return "fd77::" + std::to_string(host + 1); }

  /// `command`, to be run on `host`.
  std::vector<std::string> on(int host, std::vector<std::string> command) const;

  /// How many have passed that interface of `host` so far, both ways. The link's is "wire".
  double bytes_through(int host, const std::string& interface) const;

  /// From now on packets vanish, with no word to either side.
  void cut_link() const;

 private:
  std::array<std::unique_ptr<Program>, 2> keepers_;
};

}  // namespace lockstep::testing

// The seam between Group and whatever moves the data. Each backend is a folder beside this file.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include <lockstep/comm/store.h>

#include "comm/group/operation.h"
#include "comm/group/signature.h"

namespace lockstep::detail {

/// Operations arrive validated, one at a time, and in the order issued.
///
/// A backend never explains a failure. It throws Disagreement or any other exception, or blocks
/// until `abort`; the coordinator, which sees every rank, supplies the cause. Once it has thrown it
/// touches the operation's buffers no more, and gets no further operation.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Meets the other ranks. Called once, before any operation.
  virtual void connect() = 0;

  /// Runs a collective. If there is a signature, the members compare theirs before any result is
  /// written; how it travels is up to the backend. A group's first operation is Verb::subgroup,
  /// except for the group of all ranks.
  virtual void collective(const Operation& operation,
                          const std::optional<Signature>& signature) = 0;

  /// Runs a send, a receive or both, with other ranks. The receiver compares `sign_message` of both
  /// ends before it takes the data, and neither half of a send_recv may hold up the other.
  virtual void point_to_point(const Operation& operation) = 0;

  /// Makes the running call, and any later one, throw. Safe from any thread.
  virtual void abort() = 0;
};

struct BackendSetup {
  int rank = 0;
  int world_size = 0;
  std::string address;  ///< A numeric address at which the other ranks can reach this one.
  Store store;          ///< With keys of the backend's own.
};

/// The backend that `name` stands for: itself, or the choice that "auto" makes. Throws an Error of
/// kind `input` if this build or machine cannot run it.
std::string resolve_backend(const std::string& name);

std::unique_ptr<Backend> make_backend(const std::string& resolved_name, const BackendSetup& setup);

}  // namespace lockstep::detail

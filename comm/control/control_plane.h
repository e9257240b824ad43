#pragma once

#include <exception>

#include "comm/control/link.h"
#include "comm/control/server.h"

namespace lockstep::detail {

/// What a rank has once it has found its job.
struct Rendezvous {
  std::unique_ptr<Server> server;  ///< Only in rank 0, under a launcher that is not Lockstep's.
  Admission admission;
};

/// A rank's dealings with the coordinator: it joins, reports failures, learns their cause, and
/// leaves. None of a collective's data passes here.
class ControlPlane {
 public:
  /// Blocks until every rank has joined.
  ControlPlane(Rendezvous met, const Link::Settings& settings, Link::Hooks hooks);

  const std::shared_ptr<Link>& link() const { return link_; }
  const Started& started() const { return started_; }
  Store store(Seconds timeout) const { return {link_, "", timeout}; }

  /// A numeric address at which the other ranks can reach this one.
  const std::string& address() const { return address_; }

  /// Offers an exception of the rank's own code as the job's failure, with `addition` after its
  /// text. Returns the failure that came first.
  Error fail(const std::exception_ptr& cause, const std::string& addition);

  /// Blocks until no rank needs this one's server, if it has one. Returns the failure that
  /// the server knows of.
  std::optional<Error> close();

 private:
  std::unique_ptr<Server> server_;
  std::string address_;
  std::shared_ptr<Link> link_;
  Started started_;
};

/// The job's failure: the cause that the coordinator finds for `symptom`, or else that itself.
Error await_explanation(Link& link, ErrorKind kind, const std::string& symptom);

}  // namespace lockstep::detail

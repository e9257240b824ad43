#include "comm/control/control_plane.h"

#include <cxxabi.h>

#include <cstdlib>
#include <typeinfo>

#include <fmt/format.h>

#include "comm/net/sockets.h"

namespace lockstep::detail {
namespace {

// A broken connection is nearly always the symptom of something that the coordinator is about to
// learn of. This is how long it gets before the symptom itself is reported.
constexpr Seconds explanation_patience{4};

constexpr std::size_t longest_message = std::size_t{64} << 10;

std::string type_of_current_exception() {
  const char* mangled = abi::__cxa_current_exception_type()->name();
  const std::unique_ptr<char, void (*)(void*)> name(
      abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr), std::free);
  return name ? name.get() : mangled;
}

Failure failure_from(const std::exception_ptr& cause, int rank) {
  Failure failure{.ranks = {rank}};
  try {
    if (cause) std::rethrow_exception(cause);
    failure.message = fmt::format("rank {} left the job because of an exception", rank);
  } catch (const Error& error) {
    failure.kind = error.kind();
    failure.signal = error.signal();
    // These are the whole job's, and an error with ranks has said who is at fault.
    const bool speaks_for_itself =
        error.kind() == ErrorKind::input || error.kind() == ErrorKind::diverged ||
        error.kind() == ErrorKind::storage || error.signal() != 0 || !error.ranks().empty();
    if (!error.ranks().empty()) failure.ranks = error.ranks();
    failure.message =
        speaks_for_itself ? error.what() : fmt::format("rank {}: {}", rank, error.what());
  } catch (const std::exception& error) {
    failure.message =
        fmt::format("rank {} threw {}: {}", rank, type_of_current_exception(), error.what());
  } catch (const char* text) {
    failure.message = fmt::format("rank {} threw: {}", rank, text != nullptr ? text : "null");
  } catch (const std::string& text) {
    failure.message = fmt::format("rank {} threw: {}", rank, text);
  } catch (...) {
    failure.message =
        fmt::format("rank {} threw a value of type {}", rank, type_of_current_exception());
  }
  if (failure.message.size() > longest_message)
    failure.message.replace(longest_message, std::string::npos, "...");
  return failure;
}

}  // namespace

ControlPlane::ControlPlane(Rendezvous met, const Link::Settings& settings, Link::Hooks hooks)
    : server_(std::move(met.server)),
      address_(local_address(met.admission.socket)),
      link_(std::make_shared<Link>(std::move(met.admission), settings, std::move(hooks))) {
  try {
    started_ = link_->await_start();
  } catch (const Error&) {
    close();
    throw;
  }
  if (is_loopback(address_) && !started_.public_address.empty()) address_ = started_.public_address;
}

Error ControlPlane::fail(const std::exception_ptr& cause, const std::string& addition) {
  Failure failure = failure_from(cause, link_->settings().rank);
  failure.message += addition;
  return link_->fail(failure);
}

std::optional<Error> ControlPlane::close() {
  link_->close();
  if (!server_) return std::nullopt;
  server_->wait_until_unneeded();
  server_->write_trace();
  const std::optional<Failure> failure = std::exchange(server_, nullptr)->failure();
  return failure ? std::optional(failure->error()) : std::nullopt;
}

Error await_explanation(Link& link, ErrorKind kind, const std::string& symptom) {
  const Seconds patience = kind == ErrorKind::transport ? explanation_patience : Seconds::zero();
  if (const std::optional<Error> cause = link.failure(patience)) return *cause;
  const int rank = link.settings().rank;
  return link.fail({kind, fmt::format("rank {} {}", rank, symptom), {rank}});
}

}  // namespace lockstep::detail

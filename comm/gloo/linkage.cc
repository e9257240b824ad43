#include "comm/gloo/linkage.h"

#include <dlfcn.h>

#include <filesystem>

#include <gloo/transport/tcp/device.h>

#include "comm/errors.h"

namespace lockstep::detail {
namespace {

/// The program or shared library that holds `function`, or "" if there is no telling.
template <class Function>
std::filesystem::path home_of(Function* function) {
  Dl_info found{};
  return dladdr(reinterpret_cast<void*>(function), &found) != 0 ? found.dli_fname : "";
}

}  // namespace

void check_gloo_is_ours() {
  const std::filesystem::path home = home_of(&gloo::transport::tcp::CreateDevice);
  const bool is_linked_statically = home == home_of(&home_of<void()>);
  if (is_linked_statically || home.filename().string().starts_with(LOCKSTEP_GLOO_NAME)) return;
  bad_input(
      "cannot use Gloo: this program gets it from {0}, but Lockstep was built for {1}. Link {1} "
      "before {2}, or on one host use --backend shm.",
      home.string(), LOCKSTEP_GLOO_NAME, home.filename().string());
}

}  // namespace lockstep::detail

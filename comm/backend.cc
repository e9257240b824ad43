#include "comm/backend.h"

#include <array>
#include <string_view>

#include <fmt/ranges.h>

#include <lockstep/comm/job.h>

#include "comm/errors.h"
#include "comm/gloo/gloo_backend.h"

namespace lockstep {
namespace {

struct BackendEntry {
  std::string_view name;
  std::unique_ptr<detail::Backend> (*make)(const detail::BackendSetup&);
};

// In the order that "auto" prefers them.
constexpr std::array backends{BackendEntry{"gloo", detail::make_gloo_backend}};

const BackendEntry& find_backend(const std::string& name) {
  for (const BackendEntry& backend : backends) {
    if (backend.name == name || name == "auto") return backend;
  }
  detail::bad_input("this build has no backend called '{}'; choose {} or auto", name,
                    fmt::join(available_backends(), ", "));
}

}  // namespace

std::vector<std::string> available_backends() {
  std::vector<std::string> names;
  names.reserve(backends.size());
  for (const BackendEntry& backend : backends) names.emplace_back(backend.name);
  return names;
}

namespace detail {

std::string resolve_backend(const std::string& name) {
  return std::string(find_backend(name).name);
}

std::unique_ptr<Backend> make_backend(const std::string& resolved_name, const BackendSetup& setup) {
  return find_backend(resolved_name).make(setup);
}

}  // namespace detail
}  // namespace lockstep

#include "comm/backends/choice.h"

#include <algorithm>
#include <cstdlib>
#include <set>

#include <fmt/ranges.h>

#include <lockstep/comm/version.h>

#include "base/errors.h"

namespace lockstep {

std::vector<std::string> available_backends() {
  std::vector<std::string> names{"shm", "gloo"};
  if (detail::nccl_is_built_in) names.emplace_back("nccl");
  return names;
}

std::string describe_build() {
  return fmt::format("Lockstep {}.{}.{}\nbackends: {}\ndevices: {}\n", LOCKSTEP_VERSION_MAJOR,
                     LOCKSTEP_VERSION_MINOR, LOCKSTEP_VERSION_PATCH,
                     fmt::join(available_backends(), ", "),
                     LOCKSTEP_HAS_CUDA != 0 ? "cpu, cuda" : "cpu");
}

namespace detail {
namespace {

/// Two backends as one: a call on host buffers goes to the first, and one on GPU buffers to the
/// second. A program that uses only the CPU then leaves the GPU alone.
class ByDeviceBackend : public Backend {
 public:
  ByDeviceBackend(std::unique_ptr<Backend> for_cpu, std::unique_ptr<Backend> for_gpu)
      : for_cpu_(std::move(for_cpu)),
        for_gpu_(std::move(for_gpu)),
        name_(std::string(for_cpu_->name()) + "+" + std::string(for_gpu_->name())) {}

  std::string_view name() const override { return name_; }
  bool follows_buffers() const override { return true; }
  int host_of(int rank) const override { return for_cpu_->host_of(rank); }

  void connect() override {
    for_cpu_->connect();
    for_gpu_->connect();
  }

  void collective(const Operation& operation, const Signature& signature) override {
    backend_for(operation).collective(operation, signature);
    if (operation.verb == Verb::subgroup) for_gpu_->collective(operation, signature);
  }

  void point_to_point(const Operation& operation) override {
    backend_for(operation).point_to_point(operation);
  }

  void finish() override {
    for_cpu_->finish();
    if (gpu_was_used_) for_gpu_->finish();
  }

  void abort(const Error& cause) override {
    for_cpu_->abort(cause);
    for_gpu_->abort(cause);
  }

 private:
  Backend& backend_for(const Operation& operation) {
    if (operation.device() == Device::cpu) return *for_cpu_;
    gpu_was_used_ = true;
    return *for_gpu_;
  }

  std::unique_ptr<Backend> for_cpu_;
  std::unique_ptr<Backend> for_gpu_;
  std::string name_;
  bool gpu_was_used_ = false;
};

/// Every rank calls this. If there are GPUs but the answer is no, one rank says why.
bool nccl_suits(const JobOptions& options, const BackendSetup& setup) {
  const auto warn_once = [&](const std::string& warning) {
    const bool choice_sets_device = !options.device && !options.follow_buffers;
    if (choice_sets_device && setup.store.add("warned", 1) == 1) print_warning(warning);
  };
  // A rank that wants no GPU still answers, but must not start CUDA.
  const bool has_none = options.device == Device::cpu || gpu::why_absent();
  if (has_none && options.device != Device::cpu && gpu::has_driver() &&
      std::getenv("CUDA_VISIBLE_DEVICES") == nullptr) {
    warn_once(fmt::format("computing on CPUs, since {}", gpu::why_absent().value_or("")));
  }
  if (setup.count_ranks("on the cpu", has_none) > 0) return false;
  if (const int gpus = setup.count_gpus(); gpus < setup.world_size) {
    warn_once(
        fmt::format("computing on CPUs, since {} ranks have only {} {}; --backend nccl would share",
                    setup.world_size, gpus, gpus == 1 ? "GPU" : "GPUs"));
    return false;
  }
  const std::optional<std::string> problem = why_no_nccl();
  if (problem)
    warn_once(fmt::format("every rank has a GPU, but {}. The trainer's --device cuda needs no NCCL",
                          *problem));
  return setup.count_ranks("without nccl", problem.has_value()) == 0;
}

std::unique_ptr<Backend> make_cpu_backend(const std::string& name, const BackendSetup& setup) {
  if (name == "gloo") return make_gloo_backend(setup);
  if (name == "auto") return make_backend_for_hosts(setup, setup.find_hosts());
  std::string problem;
  if (auto shm = make_shm_backend(setup, std::vector(setup.world_size, 0), problem)) return shm;
  bad_input("--backend shm needs ranks that can share memory, but {}. Use --backend gloo", problem);
}

}  // namespace

std::unique_ptr<Backend> make_backend_for_hosts(const BackendSetup& setup,
                                                const std::vector<int>& hosts) {
  const auto host_count = std::ssize(std::set(hosts.begin(), hosts.end()));
  if (host_count > 1 && host_count == setup.world_size) return make_gloo_backend(setup);
  std::string problem;
  if (auto shm = make_shm_backend(setup, hosts, problem))
    return host_count == 1 ? std::move(shm) : make_two_level_backend(setup, hosts, std::move(shm));
  if (setup.rank == 0) print_warning(fmt::format("using gloo and not shm, because {}", problem));
  return make_gloo_backend(setup);
}

void check_backend(const JobOptions& options) {
  const std::string& name = options.backend;
  if (name == "nccl") {
    if (const auto reason = gpu::why_absent()) {
      bad_input("--backend nccl needs a GPU, but {}. To run on the CPU, use --backend auto{}",
                *reason, options.device == Device::cuda ? " --device cpu" : "");
    }
    if (const auto reason = why_no_nccl()) {
      bad_input(
          "--backend nccl cannot run: {}. Gloo takes GPU buffers too: run the trainer with "
          "--backend gloo --device cuda",
          *reason);
    }
  } else if (name == "shm+gloo") {
    bad_input("use --backend auto, which takes shm+gloo for ranks on several hosts");
  } else if (name != "auto" && std::ranges::count(available_backends(), name) == 0) {
    bad_input("this build has no backend called '{}'; choose {} or auto", name,
              fmt::join(available_backends(), ", "));
  }
  if (options.device != Device::cuda) return;
  if (const auto reason = gpu::why_absent())
    bad_input("--device cuda needs a GPU, but {}. To run on the CPU, use --device cpu", *reason);
}

std::unique_ptr<Backend> make_backend(const JobOptions& options, const BackendSetup& setup) {
  const bool uses_nccl =
      options.backend == "nccl" ||
      (options.backend == "auto" && nccl_suits(options, setup.with_prefix("choice")));
  if (!uses_nccl) return make_cpu_backend(options.backend, setup);
  if (!options.follow_buffers) return make_nccl_backend(setup);
  std::unique_ptr<Backend> for_cpu = make_cpu_backend("auto", setup.with_prefix("cpu"));
  return std::make_unique<ByDeviceBackend>(std::move(for_cpu), make_nccl_backend(setup));
}

}  // namespace detail
}  // namespace lockstep

// Two backends as one: a call on host buffers goes to the first, and one on GPU buffers to the
// second. A program that uses only the CPU then leaves the GPU alone.
#include "comm/backends/choice.h"

namespace lockstep::detail {
namespace {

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

}  // namespace

std::unique_ptr<Backend> make_by_device_backend(std::unique_ptr<Backend> for_cpu,
                                                std::unique_ptr<Backend> for_gpu) {
  return std::make_unique<ByDeviceBackend>(std::move(for_cpu), std::move(for_gpu));
}

}  // namespace lockstep::detail

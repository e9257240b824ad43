#pragma once

#include <mutex>

#include "base/gpu/memory.h"
#include "comm/group/backend.h"
#include "comm/group/operation.h"

namespace lockstep::detail {

/// Lets a backend run an operation whose buffers are on the other device: GPU tensors on Gloo, or
/// host vectors on NCCL. The backend works on copies, which move in order with the comm stream.
class Staging {
 public:
  /// `operation` with all its buffers on `device`, and its inputs filled.
  const Operation& bring_to(Device device, const Operation& operation);

  /// After the backend has succeeded: copies the outputs to where the caller wants them.
  void bring_back(const Operation& operation) const;

 private:
  Operation staged_;
  Scratch inputs_;
  Scratch outputs_;
};

/// Owns a rank's backend, and hands it each operation with the buffers on the backend's device.
class DataPlane {
 public:
  /// Call it once, before any operation.
  void install(std::unique_ptr<Backend> backend) {
    device_ = backend->device();
    const std::scoped_lock lock(mutex_);
    backend_ = std::move(backend);
  }

  /// Null before `install` and after `close`.
  Backend* backend() const { return backend_.get(); }
  Device device() const { return device_; }

  void run(const Operation& operation, const Signature& signature) {
    if (operation.is_alone()) {
      transfer(operation.outgoing(0), operation.incoming(0), gpu::Stream::comm);
      return;
    }
    const Device device = backend_->follows_buffers() ? operation.device() : device_;
    const bool staged = !operation.is<Verb::barrier, Verb::subgroup>() &&
                        (operation.handover ? Device::cuda : Device::cpu) != device;
    const Operation& local = staged ? staging_.bring_to(device, operation) : operation;
    local.is_collective() ? backend_->collective(local, signature)
                          : backend_->point_to_point(local);
    if (staged) staging_.bring_back(operation);
  }

  /// Safe from any thread.
  void abort(const Error& cause) {
    const std::scoped_lock lock(mutex_);
    if (backend_) backend_->abort(cause);
  }

  void close() {
    std::unique_lock lock(mutex_);
    const std::unique_ptr<Backend> dropped = std::move(backend_);
    lock.unlock();  // A thread that aborts must not wait for the teardown.
  }

 private:
  Device device_ = Device::cpu;
  Staging staging_;

  std::mutex mutex_;
  std::unique_ptr<Backend> backend_;  ///< Guarded by `mutex_`, for `abort` and whoever changes it.
};

}  // namespace lockstep::detail

// The functions of NCCL that move data. Every member sends straight to whoever needs it.
#include <cmath>
#include <cstring>
#include <memory>
#include <type_traits>

#include <Eigen/Core>

#include "tests/stand_in/communicator.h"

namespace stand_in {
namespace {

template <class Function>
auto with_type(ncclDataType_t type, Function function) {
  switch (type) {
    case ncclUint8:
      return function(std::uint8_t{});
    case ncclInt8:
      return function(std::int8_t{});
    case ncclInt32:
      return function(std::int32_t{});
    case ncclInt64:
      return function(std::int64_t{});
    case ncclFloat16:
      return function(Eigen::half{});
    case ncclBfloat16:
      return function(Eigen::bfloat16{});
    case ncclFloat32:
      return function(float{});
    case ncclFloat64:
      return function(double{});
    default:
      violation("that type is not modelled");
  }
}

/// Min and max drop NaN, as NCCL's do.
template <class T>
T combine(ncclRedOp_t op, T a, T b) {
  if (op == ncclMin) return b < a || std::isnan(static_cast<double>(a)) ? b : a;
  if (op == ncclMax) return b > a || std::isnan(static_cast<double>(a)) ? b : a;
  require(op == ncclSum || op == ncclProd, "that reduction is not modelled");
  using Wrapping = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
  const auto x = static_cast<Wrapping>(a);
  const auto y = static_cast<Wrapping>(b);
  return static_cast<T>(op == ncclSum ? x + y : x * y);
}

/// One call's arguments, which its peers must match, and the messages that it is made of.
class Operation {
 public:
  Operation(Launch& launch, const std::string& name, std::size_t count, ncclDataType_t type,
            int root = 0, ncclRedOp_t op = ncclSum)
      : launch_(launch),
        wires_(launch.communicator->wires),
        count_(count),
        type_(type),
        op_(op),
        bytes_(count * with_type(type, [](auto zero) { return sizeof(zero); })),
        hash_(std::hash<std::string>()(name + ":" + std::to_string(count) + ":" +
                                       std::to_string(type) + ":" + std::to_string(root) + ":" +
                                       std::to_string(op))) {
    require(root >= 0 && root < wires_.size(), "no such root");
  }

  int rank() const { return wires_.rank(); }

  std::vector<int> peers() const {
    std::vector<int> others;
    for (int member = 0; member < wires_.size(); ++member) {
      if (member != rank()) others.push_back(member);
    }
    return others;
  }

  /// Part `index` of a buffer.
  std::byte* part(const void* buffer, int index = 0) const {
    return backing(buffer, (index + 1) * bytes_) + (index * bytes_);
  }

  void send(std::byte* data, int to) { post(to, true, data); }
  void receive(std::byte* data, int from) { post(from, false, data); }

  void copy(const std::byte* from, std::byte* to) {
    launch_.finishing.emplace_back([=, bytes = bytes_] { std::memmove(to, from, bytes); });
  }

  /// Receives a term from each peer, and reduces all into `result`.
  void reduce(const std::byte* own, std::byte* result) {
    const int size = wires_.size();
    const auto terms = std::make_shared<std::vector<std::byte>>(size * bytes_);
    for (const int peer : peers()) receive(terms->data() + (peer * bytes_), peer);
    copy(own, terms->data() + (rank() * bytes_));
    launch_.finishing.emplace_back([=, count = count_, type = type_, op = op_] {
      with_type(type, [&]<class T>(T) {
        const auto* const all = reinterpret_cast<const T*>(terms->data());
        for (std::size_t i = 0; i < count; ++i) {
          T total = all[i];
          for (int member = 1; member < size; ++member)
            total = combine(op, total, all[(member * count) + i]);
          reinterpret_cast<T*>(result)[i] = total;
        }
      });
    });
  }

  /// `single` must be this rank's part of `all`, or lie apart from it.
  void check_in_place(const void* single, const void* all) const {
    const std::byte* const first = part(single);
    require(first == part(all, rank()) || first + bytes_ <= part(all) ||
                first >= part(all, wires_.size() - 1) + bytes_,
            "buffers overlap, but not as NCCL's in-place form has it");
  }

 private:
  void post(int peer, bool sending, std::byte* data) {
    launch_.transfers.push_back(wires_.post(peer, sending, data, bytes_, hash_));
  }

  Launch& launch_;
  Wires& wires_;
  std::size_t count_;
  ncclDataType_t type_;
  ncclRedOp_t op_;
  std::size_t bytes_;
  std::uint64_t hash_;
};

}  // namespace
}  // namespace stand_in

using namespace stand_in;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

ncclResult_t ncclSend(const void* in, std::size_t count, ncclDataType_t type, int to,
                      ncclComm_t communicator, cudaStream_t stream) {
  return add_to_group(__func__, communicator, stream, [&](Launch& launch) {
    Operation call(launch, "message", count, type);
    call.send(call.part(in), to);
  });
}

ncclResult_t ncclRecv(void* out, std::size_t count, ncclDataType_t type, int from,
                      ncclComm_t communicator, cudaStream_t stream) {
  return add_to_group(__func__, communicator, stream, [&](Launch& launch) {
    Operation call(launch, "message", count, type);
    call.receive(call.part(out), from);
  });
}

ncclResult_t ncclBroadcast(const void* in, void* out, std::size_t count, ncclDataType_t type,
                           int root, ncclComm_t communicator, cudaStream_t stream) {
  return add_to_group(__func__, communicator, stream, [&](Launch& launch) {
    Operation call(launch, "broadcast", count, type, root);
    if (call.rank() != root) {
      call.receive(call.part(out), root);
      return;
    }
    for (const int peer : call.peers()) call.send(call.part(in), peer);
    call.copy(call.part(in), call.part(out));
  });
}

ncclResult_t ncclAllGather(const void* in, void* out, std::size_t count, ncclDataType_t type,
                           ncclComm_t communicator, cudaStream_t stream) {
  return add_to_group(__func__, communicator, stream, [&](Launch& launch) {
    Operation call(launch, "all_gather", count, type);
    call.check_in_place(in, out);
    for (const int peer : call.peers()) {
      call.send(call.part(in), peer);
      call.receive(call.part(out, peer), peer);
    }
    call.copy(call.part(in), call.part(out, call.rank()));
  });
}

ncclResult_t ncclReduce(const void* in, void* out, std::size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t communicator, cudaStream_t stream) {
  return add_to_group(__func__, communicator, stream, [&](Launch& launch) {
    Operation call(launch, "reduce", count, type, root, op);
    call.rank() == root ? call.reduce(call.part(in), call.part(out))
                        : call.send(call.part(in), root);
  });
}

ncclResult_t ncclAllReduce(const void* in, void* out, std::size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t communicator, cudaStream_t stream) {
  return add_to_group(__func__, communicator, stream, [&](Launch& launch) {
    Operation call(launch, "all_reduce", count, type, 0, op);
    for (const int peer : call.peers()) call.send(call.part(in), peer);
    call.reduce(call.part(in), call.part(out));
  });
}

ncclResult_t ncclReduceScatter(const void* in, void* out, std::size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t communicator, cudaStream_t stream) {
  return add_to_group(__func__, communicator, stream, [&](Launch& launch) {
    Operation call(launch, "reduce_scatter", count, type, 0, op);
    call.check_in_place(out, in);
    for (const int peer : call.peers()) call.send(call.part(in, peer), peer);
    call.reduce(call.part(in, call.rank()), call.part(out));
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)

#include <array>

#include "comm/backends/nccl/communicators.h"
#include "comm/backends/nccl/recoding.h"
#include "comm/group/staging.h"

namespace lockstep::detail {
namespace {

cudaStream_t stream() { return static_cast<cudaStream_t>(gpu::handle_of(gpu::Stream::comm)); }

ncclDataType_t nccl_type(DType dtype) {
  constexpr std::array types{ncclUint8,   ncclInt8,     ncclInt32,   ncclInt64,
                             ncclFloat16, ncclBfloat16, ncclFloat32, ncclFloat64};
  return types.at(static_cast<std::size_t>(dtype));
}

/// A mean is a sum, which `decode` then divides.
ncclRedOp_t nccl_op(ReduceOp op) {
  constexpr std::array ops{ncclSum, ncclProd, ncclMin, ncclMax, ncclSum};
  return ops.at(static_cast<std::size_t>(op));
}

/// Every member sends each other member its part directly. NCCL's own gather, scatter and
/// all-to-all do the same, but need version 2.28 and parts of one length.
void exchange_parts(const Operation& call, ncclComm_t communicator, Communicators& communicators) {
  const int rank = call.group->rank;
  transfer(call.outgoing(rank), call.incoming(rank), gpu::Stream::comm);
  communicators.submit(communicator, [&] {
    for (int member = 0; member < call.group->size(); ++member) {
      if (member == rank) continue;
      queue_send(call.outgoing(member), member, communicator);
      queue_recv(call.incoming(member), member, communicator);
    }
  });
}

void all_gather(const Operation& call, ncclComm_t communicator, Communicators& communicators,
                Scratch& scratch) {
  const int size = call.group->size();
  const bool listed = call.out_parts.list() != nullptr;
  const Parts packed =
      listed ? scratch.reserve(call.in.dtype(), size * call.in.elements(), Device::cuda)
             : call.out_parts.flat();
  communicators.submit(communicator, [&] {
    check_nccl(nccl().ncclAllGather(call.in.data(), packed.flat().data(), call.in.bytes(),
                                    ncclUint8, communicator, stream()));
  });
  for (int member = 0; listed && member < size; ++member)
    transfer(packed.part(member, size), call.out_part(member), gpu::Stream::comm);
}

void reduce(const Operation& call, ncclComm_t communicator, Communicators& communicators,
            Scratch& scratch) {
  const Buffer& x = call.out;
  const DType dtype = dtype_to_reduce(x.dtype(), call.op);
  const Buffer work = dtype == x.dtype() ? x : scratch.reserve(dtype, x.elements(), Device::cuda);
  encode(x, call.op, work);
  // ncclReduce writes only on the root.
  communicators.submit(communicator, [&] {
    check_nccl(call.verb == Verb::all_reduce
                   ? nccl().ncclAllReduce(work.data(), work.data(), work.elements(),
                                          nccl_type(dtype), nccl_op(call.op), communicator,
                                          stream())
                   : nccl().ncclReduce(work.data(), work.data(), work.elements(), nccl_type(dtype),
                                       nccl_op(call.op), call.root, communicator, stream()));
  });
  if (call.verb == Verb::all_reduce || call.is_root()) decode(work, call.op, call.group->size(), x);
}

void reduce_scatter(const Operation& call, ncclComm_t communicator, Communicators& communicators,
                    Scratch& scratch) {
  const int size = call.group->size();
  const DType dtype = dtype_to_reduce(call.out.dtype(), call.op);
  ConstParts in = call.in_parts;
  Buffer out = call.out;
  if (dtype != out.dtype() || (!call.uneven && in.list() != nullptr)) {
    // Packed end to end, and reduced in place.
    const Parts packed = Parts::cut(scratch.reserve(dtype, total_elements(in, size), Device::cuda),
                                    lengths_of(in, size));
    for (int member = 0; member < size; ++member)
      encode(call.in_part(member), call.op, packed.part(member, size));
    in = packed;
    out = packed.part(call.group->rank, size);
  }
  communicators.submit(communicator, [&] {
    if (!call.uneven) {
      return check_nccl(nccl().ncclReduceScatter(in.part(0, size).data(), out.data(),
                                                 out.elements(), nccl_type(dtype), nccl_op(call.op),
                                                 communicator, stream()));
    }
    for (int member = 0; member < size; ++member) {
      const ConstBuffer part = in.part(member, size);
      if (part.elements() == 0) continue;
      void* const result = member == call.group->rank ? out.data() : nullptr;
      check_nccl(nccl().ncclReduce(part.data(), result, part.elements(), nccl_type(dtype),
                                   nccl_op(call.op), member, communicator, stream()));
    }
  });
  decode(out, call.op, size, call.out);
}

}  // namespace

void queue_send(const ConstBuffer& data, int to, ncclComm_t communicator) {
  if (data.elements() == 0) return;
  check_nccl(nccl().ncclSend(data.data(), data.bytes(), ncclUint8, to, communicator, stream()));
}

void queue_recv(const Buffer& data, int from, ncclComm_t communicator) {
  if (data.elements() == 0) return;
  check_nccl(nccl().ncclRecv(data.data(), data.bytes(), ncclUint8, from, communicator, stream()));
}

// Members may lay out their parts differently, yet must all make the same NCCL call. So the choice
// rests only on what the signature covers.
void queue_collective(const Operation& call, ncclComm_t communicator, Communicators& communicators,
                      Scratch& scratch) {
  if (!call.uneven && call.subject().elements() == 0) return;
  if (call.verb == Verb::broadcast) {
    communicators.submit(communicator, [&] {
      check_nccl(nccl().ncclBroadcast(call.out.data(), call.out.data(), call.out.bytes(), ncclUint8,
                                      call.root, communicator, stream()));
    });
  } else if (call.verb == Verb::reduce_scatter) {
    reduce_scatter(call, communicator, communicators, scratch);
  } else if (call.reduces()) {
    reduce(call, communicator, communicators, scratch);
  } else if (call.verb == Verb::all_gather && !call.uneven) {
    all_gather(call, communicator, communicators, scratch);
  } else {
    exchange_parts(call, communicator, communicators);
  }
}

}  // namespace lockstep::detail

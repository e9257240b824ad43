"""PyTorch's ProcessGroup, on a Lockstep Group. The names and the arguments are PyTorch's."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from lockstep._core import Group, labelled
from lockstep._error import Error
from lockstep._job import Job
from lockstep.torch._call import Call, forget_all_calls
from lockstep.torch._messages import Message, Messages, Posted
from lockstep.torch._reductions import name_of, reduce_by_gathering

_SUM = dist.ReduceOp(dist.ReduceOp.SUM)
_WAITER = "lockstep-futures"


def _only(items: Any) -> Any:
    if isinstance(items, Tensor):
        return items
    if len(items) != 1:
        raise Error(f"this call takes one tensor on each rank, not {len(items)}")
    return items[0]


def _op_in(options: Any) -> Any:
    """A ProcessGroup's methods take their options, just a reduction, or neither."""
    if isinstance(options, dist.ReduceOp.RedOpType):
        return dist.ReduceOp(options)
    return _SUM if options is None else getattr(options, "reduceOp", options)


def _root_in(options: Any) -> int:
    return int(getattr(options, "rootRank", options or 0))


def _are_even(parts: list[Tensor]) -> bool:
    return len({part.numel() for part in parts}) <= 1


class ProcessGroup(dist.ProcessGroup):
    def __init__(
        self, group: Group, label: str, messages: Messages, job_to_leave: Job | None
    ) -> None:
        super().__init__(group.rank, group.size)
        self.group = labelled(group, label, label)
        self._label = label
        self._messages = messages
        self._job_to_leave = job_to_leave
        self._name = self._description = ""
        # Only over a network can a rank compute while its data moves.
        self._waiter = ThreadPoolExecutor(1, _WAITER) if "gloo" in group.backend else None

    def _begin(self, result: list[Tensor], options: Any) -> Call:
        if self._messages.posted:
            self._messages.exchange()
        call = Call(result, getattr(options, "asyncOp", True))
        # A future's callback may wait for a future of its own, which its thread must then complete.
        if self._waiter and not threading.current_thread().name.startswith(_WAITER):
            call.waiter = self._waiter
        return call

    def barrier(self, opts: Any = None) -> Call:
        return self._begin([], opts).run(self.group.barrier)

    def monitored_barrier(self, timeout: object = None, wait_all_ranks: bool = False) -> None:
        self.barrier().wait()

    def broadcast(self, tensors: Any, opts: Any = None) -> Call:
        tensor = _only(tensors)
        call = self._begin([tensor], opts)
        root = _root_in(opts)
        lend = call.reads if root == self.group.rank else call.writes
        return call.run(self.group.broadcast, lend(tensor), root)

    def allreduce(self, tensors: Any, opts: Any = None) -> Call:
        return self.allreduce_coalesced([_only(tensors)], opts)

    def allreduce_coalesced(self, tensors: list[Tensor], opts: Any = None) -> Call:
        call, op = self._begin(tensors, opts), _op_in(opts)
        for tensor in tensors:
            if name := name_of(op, tensor):
                call.run(self.group.all_reduce, call.writes(tensor), name)
            else:
                tensor.detach().copy_(total := reduce_by_gathering(self.group, tensor, op))
                if tensor.is_sparse:  # What is detached from it has indices of its own.
                    tensor.data = total
                call.end_here(tensor)
        return call

    def reduce(self, tensors: Any, opts: Any = None) -> Call:
        tensor, op, root = _only(tensors), _op_in(opts), _root_in(opts)
        call = self._begin([tensor], opts)
        if name := name_of(op, tensor):
            return call.run(self.group.reduce, call.writes(tensor), root, name)
        total = reduce_by_gathering(self.group, tensor, op)
        if root == self.group.rank:
            tensor.detach().copy_(total)
        return call.end_here(tensor)

    def gather(self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any = None) -> Call:
        parts = _only(outputs) if outputs else []
        call = self._begin(parts, opts)
        lent = call.reads(_only(inputs)), call.writes_all(parts)
        return call.run(self.group.gather, *lent, _root_in(opts))

    def gather_single(self, output: Tensor, own: Tensor, opts: Any = None) -> Call:
        call, root = self._begin([output], opts), _root_in(opts)
        parts = call.writes(output, flat=True) if root == self.group.rank else None
        return call.run(self.group.gather, call.reads(own), parts, root)

    def scatter(self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Any = None) -> Call:
        call = self._begin(outputs, opts)
        lent = call.reads_all(_only(inputs) if inputs else []), call.writes(_only(outputs))
        return call.run(self.group.scatter, *lent, _root_in(opts))

    def allgather(self, outputs: Any, inputs: Any, opts: Any = None) -> Call:
        parts = outputs if isinstance(inputs, Tensor) else _only(outputs)
        call = self._begin(parts, opts)
        method = self.group.all_gather if _are_even(parts) else self.group.all_gatherv
        return call.run(method, call.reads(_only(inputs)), call.writes_all(parts))

    def allgather_coalesced(
        self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any = None
    ) -> Call:
        call = self._begin([part for of_member in outputs for part in of_member], opts)
        for own, *parts in zip(inputs, *outputs, strict=True):
            call.run(self.group.all_gather, call.reads(own), call.writes_all(parts))
        return call

    def all_gather_single(self, output: Tensor, own: Tensor, opts: Any = None) -> Call:
        return self.all_gather_single_coalesced([output], [own], opts)

    def all_gather_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None
    ) -> Call:
        call = self._begin(outputs, opts)
        for output, own in zip(outputs, inputs, strict=True):
            call.run(self.group.all_gather, call.reads(own), call.writes(output, flat=True))
        return call

    def reduce_scatter(
        self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Any = None
    ) -> Call:
        call = self._begin(outputs, opts)
        self._reduce_scatter(call, _only(outputs), _only(inputs), _op_in(opts))
        return call

    def reduce_scatter_single(self, output: Tensor, whole: Tensor, opts: Any = None) -> Call:
        return self.reduce_scatter_single_coalesced([output], [whole], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None
    ) -> Call:
        call, size = self._begin(outputs, opts), self.group.size
        for output, whole in zip(outputs, inputs, strict=True):
            if whole.numel() != size * output.numel():
                raise Error(
                    f"{whole.numel()} input elements are not {size} outputs of {output.numel()}"
                )
            parts = whole.detach().reshape(size, *output.shape).unbind()
            self._reduce_scatter(call, output, list(parts), _op_in(opts))
        return call

    def _reduce_scatter(self, call: Call, output: Tensor, parts: list[Tensor], op: Any) -> None:
        name = name_of(op, output)
        if name is None:
            totals = [reduce_by_gathering(self.group, part, op) for part in parts]
            output.detach().copy_(totals[self.group.rank])
            call.end_here(output)
            return
        # NCCL lets the output be the rank's own part.
        parts = [part.clone() if part.data_ptr() == output.data_ptr() else part for part in parts]
        method = self.group.reduce_scatter if _are_even(parts) else self.group.reduce_scatterv
        call.run(method, call.reads_all(parts), call.writes(output), name)

    def alltoall(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None) -> Call:
        call = self._begin(outputs, opts)
        return call.run(self.group.all_to_allv, call.reads_all(inputs), call.writes_all(outputs))

    def all_to_all_single(
        self,
        output: Tensor,
        whole: Tensor,
        output_rows: list[int],
        input_rows: list[int],
        opts: Any = None,
    ) -> Call:
        def cut(tensor: Tensor, rows: list[int]) -> list[Tensor]:
            size = self.group.size
            if not rows and len(tensor) % size != 0:
                raise Error(f"{len(tensor)} rows do not divide by {size} ranks; give the splits")
            return list(tensor.detach().split(rows or [len(tensor) // size] * size))

        call = self._begin([output], opts)
        lent = call.reads_all(cut(whole, input_rows)), call.writes_all(cut(output, output_rows))
        return call.run(self.group.all_to_allv, *lent)

    # Their names before PyTorch 2.13.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def _post(self, tensors: list[Tensor], peer: int, tag: int, is_send: bool) -> Call:
        label = f"{self._label}, tag {tag}".removeprefix(", ") if tag else self._label
        message = Message(_only(tensors), self.group.world_rank(peer), label, is_send)
        return Posted(message, self._messages, self.group.rank if is_send else peer)

    def send(self, tensors: list[Tensor], to: int, tag: int = 0) -> Call:
        return self._post(tensors, to, tag, is_send=True)

    def recv(self, tensors: list[Tensor], source: int, tag: int = 0) -> Call:
        return self._post(tensors, source, tag, is_send=False)

    def recv_anysource(self, tensors: list[Tensor], tag: int = 0) -> Call:
        raise Error("Lockstep cannot receive from just any rank; give recv or irecv its src")

    def shutdown(self) -> None:
        if self._job_to_leave is not None:
            self._job_to_leave.leave()
            forget_all_calls()
        else:
            self._messages.exchange()
        if self._waiter:
            self._waiter.shutdown()

    def abort(self) -> None:
        if job := Job.current():
            rank = job.world.rank
            job.fail(Error(f"rank {rank} aborted its process group", "stopped", [rank]))
        self.shutdown()

    def getBackendName(self) -> str:
        return "lockstep"

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def _get_backend(self, _device: torch.device) -> SimpleNamespace:
        """PyTorch asks this which of NCCL's extras it may use."""
        return SimpleNamespace(supports_coalescing=False, supports_splitting=False)

    @property
    def _device_types(self) -> list[torch.device]:
        """Collectives of Python objects take the first that is the CPU."""
        return [torch.device("cpu")]

"""PyTorch's ProcessGroup, on an independent Lockstep Group. The names are PyTorch's."""

import inspect
import os
from collections.abc import Callable
from datetime import timedelta
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.autograd.graph import increment_version
from torch.utils.dlpack import to_dlpack
from typing_extensions import deprecated

from lockstep._core import ANY_RANK, Group
from lockstep._error import Error, libraries
from lockstep._job import Job
from lockstep.torch._call import Call, InFlight, Message, is_plain
from lockstep.torch._reductions import name_of, reduce_by_gathering
from lockstep.torch._turns import Turns

_SUM = dist.ReduceOp(dist.ReduceOp.SUM)
_UNSET = timedelta(milliseconds=-1)

libraries.append(inspect.getfile(deprecated))  # PyTorch wraps its older names in this.


def _options(given: tuple[Any, ...], named: dict[str, Any]) -> Any:
    """A method takes an object with its options, or any of a root, a reduction and a timeout."""
    values = (*given, *named.values()) if named else given
    if values and hasattr(values[0], "timeout"):
        return values[0]
    options = SimpleNamespace(rootRank=0, reduceOp=_SUM, timeout=_UNSET, asyncOp=True)
    for value in values:
        if isinstance(value, int):
            options.rootRank = value
        elif isinstance(value, timedelta):
            options.timeout = value
        elif value is not None:
            options.reduceOp = value if type(value) is dist.ReduceOp else dist.ReduceOp(value)
    return options


def _real(tensor: Tensor) -> Tensor:
    """A tensor-parallel layer returns a wrapper with no memory, around a result that is to come."""
    return tensor.trigger_wait() if hasattr(tensor, "trigger_wait") else tensor


def _all(tensors: Any) -> list[Tensor]:
    """The tensors of an argument, which may be one, a list, or a list that holds one list."""
    if isinstance(tensors, Tensor):
        return [_real(tensors)]
    if tensors and isinstance(tensors[0], list | tuple):
        [tensors] = tensors
    return [_real(tensor) for tensor in tensors]


def _only(tensors: Any) -> Tensor:
    if type(tensors) not in (list, tuple):
        return _real(tensors)
    if len(tensors) != 1:
        raise Error(f"this call takes one tensor on each rank, not {len(tensors)}")
    return _real(tensors[0])


def _are_even(parts: list[Tensor]) -> bool:
    return len({part.numel() for part in parts}) <= 1


def _with_timeout(group: Group, timeout: timedelta) -> Group:
    """The user's setting comes before the script's."""
    if timeout <= _UNSET or os.getenv("LOCKSTEP_TIMEOUT"):
        return group
    return group.with_timeout(max(timeout.total_seconds(), 0.001))


def _reduce_scatter(call: Call, output: Tensor, parts: list[Tensor], op: Any) -> None:
    group, name = call.group, name_of(op, output)
    if name is None:
        totals = [reduce_by_gathering(call, part, op) for part in parts]
        return call.overwrite(output, totals[group.rank])
    method = group.reduce_scatter if _are_even(parts) else group.reduce_scatterv
    call.run(method, call.reads_all(parts, [output]), call.writes(output), name)


class ProcessGroup(dist.ProcessGroup):
    def __init__(
        self, job: Job, ranks: list[int], store: dist.Store, timeout: timedelta, owns_job: bool
    ) -> None:
        super().__init__(ranks.index(job.world.rank), len(ranks))
        self.members = _with_timeout(job.world, timeout).subgroup(ranks)
        self._group = _with_timeout(self.members, timeout).independent()
        self._job, self._owns_job, self._store = job, owns_job, store
        self._turns, self._collectives, self._messages = Turns(), InFlight(), InFlight()
        self._name = self._description = ""
        self._calls = 0
        job._before_leaving.append(self._turns.wait_until_free)

    def _make(
        self, opts: Any, own: Tensor | None, result: list[Tensor], body: Callable[[Call], object]
    ) -> Call:
        """`own` is any of the call's tensors."""
        self._calls += 1
        call = Call(
            _with_timeout(self._group, opts.timeout), result, self._turns, self._collectives
        )
        return call.make(body, getattr(opts, "asyncOp", True), own is not None and own.is_cuda)

    def _replace(
        self, opts: Any, own: Tensor, outputs: list[Tensor], body: Callable[[Call], object]
    ) -> Call:
        """As on Gloo, autograd notices if a gather or a reduce-scatter replaces a saved tensor."""
        increment_version(outputs)
        return self._make(opts, own, outputs, body)

    def barrier(self, *rest: Any, **named: Any) -> Call:
        return self._make(
            _options(rest, named), None, [], lambda call: call.run(call.group.barrier)
        )

    def monitored_barrier(self, timeout: timedelta = _UNSET, wait_all_ranks: bool = False) -> None:
        """Every call names all the ranks that do not come. As on Gloo, only rank 0 may give up."""
        self.barrier(timeout if self._group.rank == 0 else _UNSET).wait()

    def broadcast(self, tensors: Any, *rest: Any, **named: Any) -> Call:
        tensor, opts = _only(tensors), _options(rest, named)
        root = opts.rootRank

        def body(call: Call) -> None:
            lend = call.reads if root == call.group.rank else call.writes
            call.run(call.group.broadcast, lend(tensor), root)

        return self._make(opts, tensor, [tensor], body)

    def allreduce(self, tensors: Any, *rest: Any, **named: Any) -> Call:
        tensor, opts = _only(tensors), _options(rest, named)
        name = name_of(opts.reduceOp, tensor)
        if not (name and tensor.is_cpu and is_plain(tensor) and self._turns.is_free()):
            return self.allreduce_coalesced([tensor], opts)
        # Most calls of most scripts are this one, so each microsecond counts.
        self._calls += 1
        group = _with_timeout(self._group, opts.timeout)
        call = Call(group, [tensor], self._turns, self._collectives)
        return call.make_plainly(opts.asyncOp, group.all_reduce, to_dlpack(tensor), name)

    def allreduce_coalesced(self, tensors: Any, *rest: Any, **named: Any) -> Call:
        tensors, opts = _all(tensors), _options(rest, named)
        op = opts.reduceOp

        def body(call: Call) -> None:
            for tensor in tensors:
                if name := name_of(op, tensor):
                    call.run(call.group.all_reduce, call.writes(tensor), name)
                elif tensor.is_sparse:  # Its indices change too.
                    tensor.data = reduce_by_gathering(call, tensor, op)
                else:
                    call.overwrite(tensor, reduce_by_gathering(call, tensor, op))

        return self._make(opts, tensors[0], tensors, body)

    def reduce(self, tensors: Any, *rest: Any, **named: Any) -> Call:
        tensor, opts = _only(tensors), _options(rest, named)
        op, root = opts.reduceOp, opts.rootRank

        def body(call: Call) -> None:
            if name := name_of(op, tensor):
                return call.run(call.group.reduce, call.writes(tensor), root, name)
            total = reduce_by_gathering(call, tensor, op)
            if root == call.group.rank:
                call.overwrite(tensor, total)

        return self._make(opts, tensor, [tensor], body)

    def gather(self, outputs: Any, inputs: Any, *rest: Any, **named: Any) -> Call:
        parts, own, opts = _all(outputs), _only(inputs), _options(rest, named)
        root = opts.rootRank

        def body(call: Call) -> None:
            call.run(call.group.gather, *call.reads_all([own], parts), call.writes_all(parts), root)

        return self._replace(opts, own, parts, body)

    def gather_single(self, output: Tensor, own: Tensor, *rest: Any, **named: Any) -> Call:
        output, own, opts = _real(output), _real(own), _options(rest, named)
        root = opts.rootRank

        def body(call: Call) -> None:
            parts = call.writes(output, flat=True) if root == call.group.rank else None
            call.run(call.group.gather, *call.reads_all([own], [output]), parts, root)

        return self._replace(opts, own, [output], body)

    def scatter(self, outputs: Any, inputs: Any, *rest: Any, **named: Any) -> Call:
        own, parts, opts = _only(outputs), _all(inputs), _options(rest, named)
        root = opts.rootRank

        def body(call: Call) -> None:
            call.run(call.group.scatter, call.reads_all(parts, [own]), call.writes(own), root)

        return self._make(opts, own, [own], body)

    def allgather(self, outputs: Any, inputs: Any, *rest: Any, **named: Any) -> Call:
        by_member = [[part] for part in _all(outputs)]
        return self.allgather_coalesced(by_member, _only(inputs), *rest, **named)

    def allgather_coalesced(self, outputs: Any, inputs: Any, *rest: Any, **named: Any) -> Call:
        by_member, inputs = [_all(parts) for parts in outputs], _all(inputs)

        def body(call: Call) -> None:
            for own, *parts in zip(inputs, *by_member, strict=True):
                method = call.group.all_gather if _are_even(parts) else call.group.all_gatherv
                call.run(method, *call.reads_all([own], parts), call.writes_all(parts))

        return self._replace(_options(rest, named), inputs[0], sum(by_member, []), body)

    def all_gather_single(self, outputs: Any, inputs: Any, *rest: Any, **named: Any) -> Call:
        outputs, inputs = _all(outputs), _all(inputs)

        def body(call: Call) -> None:
            for output, own in zip(outputs, inputs, strict=True):
                # FSDP's input is its own slot of the output, and that needs no copy.
                is_slot = own.data_ptr() == output.data_ptr() + call.group.rank * own.nbytes
                [lent] = call.reads_all([own], [] if is_slot else [output])
                call.run(call.group.all_gather, lent, call.writes(output, flat=True))

        return self._replace(_options(rest, named), inputs[0], outputs, body)

    def reduce_scatter(self, outputs: Any, inputs: Any, *rest: Any, **named: Any) -> Call:
        output, parts, opts = _only(outputs), _all(inputs), _options(rest, named)
        op = opts.reduceOp
        return self._replace(
            opts, output, [output], lambda call: _reduce_scatter(call, output, parts, op)
        )

    def reduce_scatter_single(self, outputs: Any, inputs: Any, *rest: Any, **named: Any) -> Call:
        outputs, inputs, opts = _all(outputs), _all(inputs), _options(rest, named)
        op, size = opts.reduceOp, self._group.size

        def body(call: Call) -> None:
            for output, whole in zip(outputs, inputs, strict=True):
                if whole.numel() != size * output.numel():
                    raise Error(
                        f"{whole.numel()} input elements are not {size} outputs of {output.numel()}"
                    )
                if not whole.is_contiguous():  # It is about to be copied.
                    call.await_earlier_calls()
                parts = whole.detach().reshape(size, *output.shape).unbind()
                _reduce_scatter(call, output, list(parts), op)

        return self._replace(opts, outputs[0], outputs, body)

    def alltoall(self, outputs: Any, inputs: Any, *rest: Any, **named: Any) -> Call:
        increment_version(outputs := _all(outputs))
        return self._exchange(outputs, _all(inputs), _options(rest, named), outputs)

    def all_to_all_single(
        self,
        output: Tensor,
        whole: Tensor,
        output_rows: Any,
        input_rows: Any,
        *rest: Any,
        **named: Any,
    ) -> Call:
        def cut(tensor: Tensor, rows: Any) -> list[Tensor]:
            size, rows = self._group.size, [int(n) for n in rows]
            if not rows and len(tensor) % size != 0:
                raise Error(f"{len(tensor)} rows do not divide by {size} ranks; give the splits")
            return list(_real(tensor).detach().split(rows or [len(tensor) // size] * size))

        outputs, inputs = cut(output, output_rows), cut(whole, input_rows)
        return self._exchange(outputs, inputs, _options(rest, named), [output])

    def _exchange(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Any, result: list[Tensor]
    ) -> Call:
        def body(call: Call) -> None:
            lent = call.reads_all(inputs, outputs)
            call.run(call.group.all_to_allv, lent, call.writes_all(outputs))

        return self._make(opts, inputs[0], result, body)

    all_gather_single_coalesced = all_gather_single
    reduce_scatter_single_coalesced = reduce_scatter_single
    # Their names before PyTorch 2.13.
    _allgather_base = allgather_into_tensor_coalesced = all_gather_single
    _reduce_scatter_base = reduce_scatter_tensor_coalesced = reduce_scatter_single
    alltoall_base = all_to_all_single

    def _message(self, tensor: Tensor, tag: int) -> Message:
        group = self._group.with_tag(tag) if tag else self._group
        return Message(group, [tensor], self._turns, self._messages)

    def send(self, tensors: list[Tensor], dstRank: int, tag: int = 0) -> Call:
        return self._message(tensor := _only(tensors), tag).send(tensor, dstRank)

    def recv(self, tensors: list[Tensor], srcRank: int, tag: int = 0) -> Call:
        return self._message(tensor := _only(tensors), tag).recv(tensor, srcRank)

    def recv_anysource(self, tensors: list[Tensor], tag: int = 0) -> Call:
        return self.recv(tensors, ANY_RANK, tag)

    def set_timeout(self, timeout: timedelta) -> None:
        self._group = _with_timeout(self._group, timeout)

    def shutdown(self) -> None:
        if self._owns_job:
            self._job.leave()
        if Job.current() is self._job and self._turns.wait_until_free in self._job._before_leaving:
            self._job._before_leaving.remove(self._turns.wait_until_free)
            self._turns.wait_until_free()
            self._group.close()
        self._turns.close()

    def abort(self) -> None:
        rank = self._job.world.rank
        self._job.fail(Error(f"rank {rank} aborted its process group", "stopped", [rank]))
        self.shutdown()

    def _get_sequence_number_for_group(self) -> int:
        return self._calls

    def get_group_store(self) -> dist.Store:
        return self._store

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

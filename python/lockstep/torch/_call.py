"""One call on PyTorch's tensors, from lending their memory to the Work that is returned.

A call on a GPU starts after the work that its stream has queued so far. It runs on a stream of
Lockstep's own. To wait for it is to make the current stream wait, while the CPU goes on.
"""

import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from datetime import timedelta
from functools import cache
from typing import Any

import torch
import torch.distributed as dist
from torch.utils.dlpack import to_dlpack

from lockstep import _core
from lockstep._core import Pending
from lockstep._error import Error


def on_current_stream(
    gpu: torch.device | None, function: Callable[..., Any], *arguments: object, **options: object
) -> Any:
    """Calls one of Lockstep's functions, which would otherwise use the default stream."""
    if gpu is None:
        return function(*arguments, **options)
    _core.use_stream(torch.cuda.current_stream(gpu).cuda_stream)
    try:
        return function(*arguments, **options)
    finally:
        _core.use_stream(0)


class Mark:
    """The end of what the current stream has queued so far. It has the methods of a Pending."""

    def __init__(self, gpu: torch.device) -> None:
        self._gpu = gpu
        self._event = torch.cuda.current_stream(gpu).record_event()

    def wait(self) -> None:
        torch.cuda.current_stream(self._gpu).wait_event(self._event)

    def done(self) -> bool:
        return bool(self._event.query())


@cache
def stream_for_futures(gpu: torch.device) -> Any:
    """It only waits for calls. Programs rarely ask for a high priority, so they do not share it."""
    return torch.cuda.Stream(gpu, priority=-1)


# To drop a Pending is to wait for it, but a script may drop its Work and go on. A Pending also
# keeps its tensors, so that PyTorch does not reuse their memory. The oldest comes first.
_in_flight: dict[Pending | Mark, None] = {}

# DDP's join() hands the Work of a count to C++, which does not keep its Python object alive.
_latest_counts: deque["Call"] = deque(maxlen=64)


class Call(dist.Work):
    """It becomes asynchronous only where no tensor has to be copied back afterwards."""

    def __init__(self, result: list[torch.Tensor], is_async: bool = False) -> None:
        super().__init__()
        if is_async and len(result) == 1 and result[0].numel() == 1:
            _latest_counts.append(self)
        self._result = result
        self._is_async = is_async
        self._copies: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._ends: list[Pending | Mark] = []  # The call has ended when all of these are done.
        self._gpu: torch.device | None = None
        self.waiter: Executor | None = None  # Completes a future, if get_future should not wait.

    def reads(self, tensor: torch.Tensor, flat: bool = False) -> object:
        if tensor.layout != torch.strided:
            raise Error(f"this call cannot take a tensor of layout {tensor.layout}; make it dense")
        self._note_device_of(tensor)
        if not _is_plain(tensor):
            tensor = _plain_copy(tensor)
        return to_dlpack(tensor.view(-1) if flat else tensor)

    def writes(self, tensor: torch.Tensor, flat: bool = False) -> object:
        if tensor.layout != torch.strided or _is_plain(tensor):
            return self.reads(tensor, flat)
        self._copies.append((tensor, _plain_copy(tensor)))
        return self.reads(self._copies[-1][1], flat)

    def reads_all(self, tensors: Sequence[torch.Tensor]) -> list[object]:
        return [self.reads(tensor) for tensor in tensors]

    def writes_all(self, tensors: Sequence[torch.Tensor]) -> list[object]:
        return [self.writes(tensor) for tensor in tensors]

    def run(self, method: Callable[..., Any], *arguments: object) -> "Call":
        _forget_ended_calls()
        if self._is_async and not self._copies:
            pending = on_current_stream(self._gpu, method, *arguments, async_op=True)
            self._ends.append(pending)
            _in_flight[pending] = None
            return self
        on_current_stream(self._gpu, method, *arguments)
        while self._copies:
            tensor, copy = self._copies.pop()
            tensor.detach().copy_(copy)
        return self.end_here()

    def end_here(self, *tensors: torch.Tensor) -> "Call":
        """The call includes all that the current stream has queued, on these or on lent tensors."""
        for tensor in tensors:
            self._note_device_of(tensor)
        if self._gpu is not None:
            self._ends.append(Mark(self._gpu))
        return self

    def _note_device_of(self, tensor: torch.Tensor) -> None:
        if tensor.is_cuda:
            self._gpu = tensor.device

    def _await_ends(self) -> None:
        for end in self._ends:
            on_current_stream(self._gpu, end.wait)

    # The rest is what PyTorch asks of a Work.

    def wait(self, timeout: timedelta | None = None) -> bool:
        if timeout:
            deadline = time.monotonic() + timeout.total_seconds()
            while not self.is_completed():
                if time.monotonic() > deadline:
                    raise Error(f"the call has not ended within {timeout}", "timeout")
                time.sleep(0.001)
        self._await_ends()
        # The CPU may be far ahead of the GPU, so do not keep the memory until the GPU gets here.
        for end in self._ends:
            _in_flight.pop(end, None)
        return True

    def is_completed(self) -> bool:
        return all(end.done() for end in self._ends)

    def result(self) -> list[torch.Tensor]:
        return self._result

    def get_future(self) -> Any:
        def finish(_: object = None) -> list[torch.Tensor]:
            self._await_ends()
            return self._result

        if self._gpu is not None:
            # Whoever uses the future waits for the stream on which it got its result. So the
            # current stream goes on computing until then, which is how DDP overlaps.
            future = torch.futures.Future(devices=[self._gpu])
            with torch.cuda.stream(stream_for_futures(self._gpu)):
                future.set_result(finish())
            return future
        future = torch.futures.Future()
        # DDP takes the value of a future as soon as it has waited for its Work.
        if self.waiter is None or self.is_completed():
            future.set_result(finish())
            return future
        # Only an exception that leaves a callback is seen by PyTorch's C++ code.
        finished = future.then(finish)
        self.waiter.submit(future.set_result, None)
        return finished


def _forget_ended_calls() -> None:
    for oldest in list(_in_flight):
        if not oldest.done():
            return
        _in_flight.pop(oldest, None)


def _is_plain(tensor: torch.Tensor) -> bool:
    return bool(tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg())


def _plain_copy(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def bytes_of(tensor: torch.Tensor) -> Any:
    """As a NumPy array, which any dtype can be."""
    return tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy()


def forget_all_calls() -> None:
    _in_flight.clear()

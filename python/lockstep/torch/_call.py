"""One call on PyTorch's tensors, from lending their memory to the Work that is returned."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch.utils.dlpack import to_dlpack

from lockstep._core import Pending
from lockstep._error import Error

# To drop a Pending is to wait for it, but a script may drop its Work and go on.
_in_flight: deque[Pending] = deque()

# DDP's join() hands the Work of a count to C++, which does not keep its Python object alive.
_latest_counts: deque["Call"] = deque(maxlen=64)


class Call(dist.Work):
    """It becomes asynchronous only where no tensor has to be copied back afterwards.

    Lockstep queues its work on a GPU in order with the default stream. So that stream waits for
    PyTorch's current one before a call, and the current one waits for it afterwards.
    """

    def __init__(self, result: list[torch.Tensor], is_async: bool = False) -> None:
        super().__init__()
        if is_async and len(result) == 1 and result[0].numel() == 1:
            _latest_counts.append(self)
        self._result = result
        self._is_async = is_async
        self._copies: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._pending: list[Pending] = []
        self._gpu: torch.device | None = None
        self.waiter: Executor | None = None  # Completes a future, if get_future should not wait.

    def reads(self, tensor: torch.Tensor, flat: bool = False) -> object:
        if tensor.layout != torch.strided:
            raise Error(f"this call cannot take a tensor of layout {tensor.layout}; make it dense")
        if tensor.is_cuda:
            self._gpu = tensor.device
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
        if self._gpu is not None:
            torch.cuda.default_stream(self._gpu).wait_stream(torch.cuda.current_stream(self._gpu))
        if self._is_async and not self._copies:
            while _in_flight and _in_flight[0].done():
                _in_flight.popleft()
            self._pending.append(method(*arguments, async_op=True))
            _in_flight.append(self._pending[-1])
            return self
        method(*arguments)
        self._order_streams()
        while self._copies:
            tensor, copy = self._copies.pop()
            tensor.detach().copy_(copy)
        return self

    def _order_streams(self) -> None:
        if self._gpu is not None:
            torch.cuda.current_stream(self._gpu).wait_stream(torch.cuda.default_stream(self._gpu))

    # The rest is what PyTorch asks of a Work.

    def wait(self, timeout: timedelta | None = None) -> bool:
        if timeout:
            deadline = time.monotonic() + timeout.total_seconds()
            while not self.is_completed():
                if time.monotonic() > deadline:
                    raise Error(f"the call has not ended within {timeout}", "timeout")
                time.sleep(0.001)
        for pending in self._pending:
            pending.wait()
        if self._pending:
            self._order_streams()
        return True

    def is_completed(self) -> bool:
        return all(pending.done() for pending in self._pending)

    def result(self) -> list[torch.Tensor]:
        return self._result

    def get_future(self) -> Any:
        def finish(_: object = None) -> list[torch.Tensor]:
            self.wait()
            return self._result

        future = torch.futures.Future(devices=[self._gpu] if self._gpu is not None else None)
        # DDP takes the value of a future as soon as it has waited for its Work.
        if self.waiter is None or self._gpu is not None or self.is_completed():
            future.set_result(finish())
            return future
        # Only an exception that leaves a callback is seen by PyTorch's C++ code.
        finished = future.then(finish)
        self.waiter.submit(future.set_result, None)
        return finished


def _is_plain(tensor: torch.Tensor) -> bool:
    return bool(tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg())


def _plain_copy(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def bytes_of(tensor: torch.Tensor) -> Any:
    """As a NumPy array, which any dtype can be."""
    return tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy()


def forget_ended_calls() -> None:
    _in_flight.clear()

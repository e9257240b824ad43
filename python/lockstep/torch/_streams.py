"""Keeps calls in order with PyTorch's CUDA streams.

A call on a GPU starts after the work that its stream has queued so far. It runs on a stream of
Lockstep's own. To wait for it is to make the current stream wait, while the CPU goes on.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from lockstep import _core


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

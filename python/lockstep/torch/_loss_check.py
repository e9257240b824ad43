"""Finds a loss that gives another gradient when its batch is cut into micro-batches.

The gradient of some rows must follow from the gradients of their two halves. The losses alone would
not do: in a new model all samples have nearly the same loss, so any way of averaging them agrees.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn.modules.batchnorm import _BatchNorm

from lockstep.torch._batches import rows_of, seeded


@contextmanager
def _in_eval_mode(model: torch.nn.Module) -> Iterator[None]:
    """Dropout and batch normalisation would make a row's loss depend on more than that row."""
    modes = {module: module.training for module in model.modules()}
    buffers = {buffer: buffer.clone() for buffer in model.buffers()}
    try:
        for module in modes:
            module.training = False
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode
        for buffer, values in buffers.items():
            buffer.data.copy_(values)


@contextmanager
def _nudged(model: torch.nn.Module) -> Iterator[None]:
    """Where a model fits its rows exactly, its gradient is rounding error. Nearby it is not."""
    weights = {p: p.data for p in model.parameters() if p.requires_grad}
    try:
        with seeded(0):
            for parameter, values in weights.items():
                parameter.data = values + 0.01 * torch.randn_like(values)
        torch.clear_autocast_cache()
        yield
    finally:
        for parameter, values in weights.items():
            parameter.data = values
        torch.clear_autocast_cache()


def gap_between_halves(model: torch.nn.Module, *arguments: Any) -> float:
    """How far off the gradient of some rows is, as a share. 0 if right, or if unknown."""
    # Without running means, batch normalisation mixes the rows even in eval mode.
    if any(isinstance(m, _BatchNorm) and m.running_mean is None for m in model.modules()):
        return 0
    if (gap := _gap(model, *arguments)) == 0:
        return 0
    with _nudged(model):
        return gap if _gap(model, *arguments) else 0


def _gap(
    model: torch.nn.Module, loss_of: Callable[..., Any], rows: Any, count: int, is_sum: bool
) -> float:
    parameters = [p for p in model.parameters() if p.requires_grad]
    dtypes = set()

    def note_dtype(saved: torch.Tensor) -> torch.Tensor:
        dtypes.add(saved.dtype)
        return saved.detach()

    def gradient(begin: int, end: int) -> torch.Tensor:
        with torch.autograd.graph.saved_tensors_hooks(note_dtype, lambda saved: saved):
            loss = loss_of(*rows_of(rows, begin, end))
        found = torch.autograd.grad(loss, parameters, materialize_grads=True)
        weight = 1 if is_sum else (end - begin) / count
        return torch.cat([part.to_dense().flatten() for part in found]).mul_(weight)

    with _in_eval_mode(model), seeded(0) as drew_numbers:
        try:
            whole, first = gradient(0, count), gradient(0, count // 2)
            second = gradient(count // 2, count)
        except Exception:  # Some models give no loss in eval mode. A real fault shows in the step.
            return 0
        scale = float(first.norm() + second.norm())
        halves = first.add_(second)
        gap = float((whole - halves).norm()) / scale if scale > 0 else 0
        if is_sum:  # A sum may compare its rows on purpose. Only a mean is surely a mistake.
            is_wrong = whole.dot(halves) < 0.7 * halves.dot(halves) and gap > 0.1
        else:
            is_wrong = gap > (0.05 if dtypes & {torch.bfloat16, torch.float16} else 0.005)
        # A loss that adds noise has no one gradient to compare with.
        if not is_wrong or drew_numbers() or not torch.equal(whole, gradient(0, count)):
            return 0
        return gap

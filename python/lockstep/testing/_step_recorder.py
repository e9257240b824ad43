"""Runs a user's training step on one rank, and notes what it does."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.optim.optimizer import register_optimizer_step_pre_hook

from lockstep.testing._step import MARK, SCALES, Arrays, Observation, Setup


class _Recorder:
    def __init__(self, model: torch.nn.Module) -> None:
        self.model = model
        is_wrapped = isinstance(model, DistributedDataParallel)
        module = model.module if is_wrapped else model
        self.parameters = {name: p for name, p in module.named_parameters() if p.requires_grad}
        self.start = {name: tensor.clone() for name, tensor in model.state_dict().items()}
        self.raw: dict[str, torch.Tensor] = {}
        self.scale = 1.0
        self.used: Arrays | None = None
        self.syncing: list[bool] | None = [] if is_wrapped else None
        for name, parameter in self.parameters.items():
            parameter.register_hook(partial(self.note_backward, name))
        if is_wrapped:
            model.register_forward_pre_hook(self.note_forward)
        register_optimizer_step_pre_hook(self.note_gradient)

    def arrays(self, tensors: dict[str, Any]) -> Arrays:
        """A flat array for each parameter, with zeros if its tensor is missing."""
        arrays = {}
        for name, parameter in self.parameters.items():
            tensor = torch.zeros_like(parameter) if tensors.get(name) is None else tensors[name]
            arrays[name] = tensor.detach().to_dense().cpu().double().numpy().ravel().copy()
        return arrays

    def note_forward(self, *_: object) -> None:
        if self.syncing is not None and torch.is_grad_enabled():
            self.syncing.append(self.model.require_backward_grad_sync)

    def note_backward(self, name: str, gradient: torch.Tensor) -> torch.Tensor:
        self.raw[name] = gradient + self.raw[name] if name in self.raw else gradient.clone()
        return gradient * self.scale

    def note_gradient(self, *_: object) -> None:
        if self.used is None:
            self.used = self.arrays({name: p.grad for name, p in self.parameters.items()})

    def record(self, step: Callable[[], object], scale: float) -> Observation:
        """Every step starts from the same weights, so that any two can be compared."""
        self.model.load_state_dict(self.start)
        self.raw, self.used, self.scale = {}, None, scale
        self.syncing = None if self.syncing is None else []
        before = self.arrays(self.parameters)
        step()
        self.note_gradient()
        used: Arrays = self.used or {}
        return Observation(
            gradient={name: values / scale for name, values in used.items()},
            raw=self.arrays(self.raw),
            weights_before=before,
            weights_after=self.arrays(self.parameters),
            syncing=self.syncing,
        )


def record_steps(
    setup: Setup, data: Sequence[torch.Tensor], steps: Sequence[Sequence[range]]
) -> list[list[Observation]]:
    """For each step, what it does at each of SCALES."""
    dist.init_process_group("lockstep")
    torch.manual_seed(0)
    model, step = setup()
    recorder = _Recorder(model)

    def cut(own: Sequence[range]) -> list[Any]:
        return [tuple(tensor[rows.start : rows.stop].clone() for tensor in data) for rows in own]

    if dist.get_world_size() == 1:
        first, again = (recorder.record(partial(step, cut(steps[0])), SCALES[0]) for _ in range(2))
        pairs = zip(again.gradient.values(), first.gradient.values(), strict=True)
        if not all(np.allclose(*pair, equal_nan=True) for pair in pairs):
            raise AssertionError(
                "the same step has another gradient the second time. Call zero_grad in it, and put "
                "any dropout in eval mode"
            )
    observations = []
    for own in steps:
        print(MARK, file=sys.stderr, flush=True)
        observations.append([recorder.record(partial(step, cut(own)), scale) for scale in SCALES])
    return observations

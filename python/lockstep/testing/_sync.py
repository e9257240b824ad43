"""The C++ kit's check of a function that synchronises gradients."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lockstep import _core
from lockstep.testing._ranks import describe_failure, run_job


@dataclass
class MicroBatch:
    """What one backward pass leaves on a rank."""

    samples: int
    # For each parameter, the mean over those samples, or zeros.
    gradient: list[NDArray[np.float32]]


Sync = Callable[[_core.Group, list[MicroBatch]], Sequence[ArrayLike]]


def check_sync(
    sync: Sync,
    *,
    parameters: Mapping[str, int] | None = None,
    world_sizes: Sequence[int] = (3, 2, 4, 1),
    accumulations: Sequence[int] = (1, 5),
    uneven_shares: bool = True,
    empty_shares: bool = True,
    tolerance: float = 1e-5,
    same_bits_on_all_ranks: bool = True,
    **run_options: Any,
) -> None:
    """Raises AssertionError unless `sync` gives every rank what one process would compute.

    `sync(world, micro_batches)` is called on every rank for each step. It returns, for each
    parameter, the gradient of the mean loss over all samples of all ranks. The error names the
    step, the first wrong parameter and the likely reason.
    """
    __tracebackhide__ = True
    usual = {"0.weight": 1500, "0.bias": 37, "2.weight": 259, "2.bias": 1}
    options = {
        "parameters": dict(usual if parameters is None else parameters),
        "world_sizes": list(world_sizes),
        "accumulations": list(accumulations),
        "uneven_shares": uneven_shares,
        "empty_shares": empty_shares,
        "tolerance": tolerance,
        "same_bits_on_all_ranks": same_bits_on_all_ranks,
    }
    _core.validate_sync_check(options)

    @functools.wraps(getattr(sync, "func", sync))
    def take_steps(world: _core.Group) -> None:
        def on_lists(own: list[tuple[int, list[list[float]]]]) -> list[Any]:
            batches = [MicroBatch(n, [np.array(g, np.float32) for g in lists]) for n, lists in own]
            return [np.asarray(values).ravel().tolist() for values in sync(world, batches)]

        _core.take_sync_steps(world, on_lists, options)

    faults = run_options.pop("faults", ())
    for world_size in world_sizes:
        own_faults = [fault for fault in faults if fault.rank < world_size]
        outcome = run_job(world_size, take_steps, faults=own_faults, **run_options)
        if outcome.failure:
            report = describe_failure(outcome, outcome.failure)
            errs = [rank.err for rank in outcome.ranks]
            raise AssertionError(_core.explain_sync_failure(options, report, errs))

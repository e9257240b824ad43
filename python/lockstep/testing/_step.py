"""Checks a whole PyTorch training step on several ranks against the same step in one process."""

import functools
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise, product
from typing import Any

from lockstep._core import Group
from lockstep._error import Error
from lockstep.testing._ranks import JobOutcome, describe_failure, run_job
from lockstep.testing._step_diagnosis import SCALES, Observation, Shares, judge

Setup = Callable[[], tuple[Any, Callable[[list[Any]], object]]]

_MARK = "check_step: next"


def check_step(
    setup: Setup,
    *data: Any,
    world_sizes: Sequence[int] = (3, 2),
    accumulations: Sequence[int] = (1, 4),
    uneven_shares: bool = True,
    empty_shares: bool = True,
    tolerance: float = 1e-4,
    **run_options: Any,
) -> None:
    """Raises AssertionError unless a step on several ranks has the gradient of one process.

    `setup()` runs once on each rank, after init_process_group, and returns `(model, step)`.
    `step(micro_batches)` takes a list of tuples, each with some rows of the tensors of `data`. It
    does the forward and backward passes, any clipping, and the optimiser's step.

    The error names the step, the first wrong parameter and the likely reason.
    """
    __tracebackhide__ = True
    import lockstep.torch  # noqa: F401  (The ranks import it if this process has.)

    if not world_sizes or not accumulations or min(*world_sizes, *accumulations) < 1:
        raise Error("check_step needs world sizes and accumulations, each of at least 1")
    plans = {size: _plan(size, accumulations, uneven_shares, empty_shares) for size in world_sizes}
    needed = max(sum(map(sum, shares)) for plan in plans.values() for shares in plan)
    if not data or min(map(len, data)) < needed:
        raise Error(f"check_step needs tensors of data with at least {needed} rows")
    data = tuple(tensor[:needed].clone() for tensor in data)

    def run(world_size: int, steps: Sequence[Sequence[Sequence[range]]]) -> JobOutcome:
        @functools.wraps(getattr(setup, "func", setup))
        def body(world: Group) -> list[list[Observation]]:
            from lockstep.testing._step_recorder import record_steps

            return record_steps(setup, data, [step[world.rank] for step in steps], _MARK)

        return run_job(world_size, body, **run_options)

    # One process takes each whole batch, and each micro-batch by itself.
    pieces = [_cut(shares) for plan in plans.values() for shares in plan]
    batches = {rows for step in pieces for own in step for rows in own if rows}
    batches |= {range(step[-1][-1].stop) for step in pieces}
    order = sorted(batches, key=lambda rows: (rows.start, rows.stop))
    alone = run(1, [[[rows]] for rows in order])
    if alone.failure:
        raise AssertionError(
            f"The step fails in one process: {describe_failure(alone, alone.failure)}"
        )
    reference = dict(zip(order, alone.ranks[0].result, strict=True))
    if not any(values.any() for values in reference[order[0]][0].gradient.values()):
        raise Error(
            "check_step sees no gradient. The step must call an optimiser of torch.optim, or else "
            "leave the gradients in place when it returns"
        )

    for world_size, plan in plans.items():
        # A job that fails in an empty share would hide what the steps before it have shown.
        for steps in (
            [s for s in plan if all(map(all, s))],
            [s for s in plan if not all(map(all, s))],
        ):
            outcome = run(world_size, [_cut(shares) for shares in steps]) if steps else None
            if outcome and (finding := _find_fault(outcome, steps, reference, tolerance)):
                raise AssertionError(f"At world size {world_size}, {finding}")


def _plan(world_size: int, accumulations: Sequence[int], uneven: bool, empty: bool) -> list[Shares]:
    """Even shares come first, so that a mistake shows in the simplest step that has it."""

    def unequal(rank: int, i: int) -> int:
        return 2 + (2 * rank + 3 * i) % 5

    kinds: list[Callable[[int, int], int]] = [lambda rank, i: 4]
    if uneven:
        kinds.append(unequal)
    if empty and world_size > 1:
        kinds.append(
            lambda rank, i: 0 if rank == world_size - 1 else unequal(rank, i) if uneven else 4
        )
    return [
        [[kind(rank, i) for i in range(count)] for rank in range(world_size)]
        for kind in kinds
        for count in accumulations
    ]


def _cut(shares: Shares) -> list[list[range]]:
    """The rows of each rank's micro-batches."""
    rows = (
        range(*ends) for ends in pairwise(accumulate((n for own in shares for n in own), initial=0))
    )
    return [[next(rows) for _ in own] for own in shares]


def _name(shares: Shares) -> str:
    counts = ", ".join("+".join(map(str, own)) for own in shares)
    return f"in a step in which the ranks have {counts} samples"


def _find_fault(
    outcome: JobOutcome,
    steps: list[Shares],
    reference: dict[range, list[Observation]],
    tolerance: float,
) -> str | None:
    if outcome.failure:
        begun = min(rank.err.count(_MARK) for rank in outcome.ranks)
        when = _name(steps[begun - 1]) if begun else "before the first step"
        is_empty = begun and not all(map(all, steps[begun - 1]))
        hint = "\nA rank with no samples must still make every collective." if is_empty else ""
        return f"{when}, the job failed.{hint}\n{describe_failure(outcome, outcome.failure)}"
    for scale, (i, shares) in product(range(len(SCALES)), enumerate(steps)):
        pieces = [rows for own in _cut(shares) for rows in own]
        seen = [rank.result[i][scale] for rank in outcome.ranks]
        whole = reference[range(pieces[-1].stop)][scale]
        parts = [reference[rows][scale] for rows in pieces if rows]
        if finding := judge(shares, seen, whole, parts, tolerance):
            return f"{_name(shares)}, {finding}"
    return None

"""Checks a whole PyTorch training step on several ranks against the same step in one process."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise, product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lockstep._core import Group
from lockstep._error import Error
from lockstep.testing._ranks import JobOutcome, describe_failure, run_job

Setup = Callable[[], tuple[Any, Callable[[list[Any]], object]]]
Array = NDArray[np.float64]
Arrays = dict[str, Array]  # By parameter.
Shares = list[list[int]]  # The samples in each of each rank's micro-batches.

# Clipping would hide a wrong divisor, and gradients that are too small to clip would hide a clip in
# the wrong place. So each step runs with its gradients multiplied by each of these.
SCALES = (2.0**-12, 1.0, 2.0**8)

MARK = "check_step: next"  # A rank prints it before each step.


@dataclass
class Observation:
    """One step on one rank."""

    gradient: Arrays  # As the optimiser got it.
    raw: Arrays  # As the rank's own backward passes gave it, before any sum or clipping.
    weights_before: Arrays
    weights_after: Arrays
    # Under DDP: for each of its forward passes, whether no_sync was off.
    syncing: list[bool] | None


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

            return record_steps(setup, data, [step[world.rank] for step in steps])

        return run_job(world_size, body, **run_options)

    # One process takes each whole batch, and each micro-batch by itself.
    pieces = [_cut(shares) for plan in plans.values() for shares in plan]
    batches = {rows for step in pieces for own in step for rows in own if rows}
    batches |= {range(step[-1][-1].stop) for step in pieces}
    order = sorted(batches, key=lambda rows: (rows.start, rows.stop))
    alone = run(1, [[[rows]] for rows in order])
    if alone.failure:
        report = describe_failure(alone, alone.failure)
        raise AssertionError(f"The step fails in one process: {report}")
    reference = dict(zip(order, alone.ranks[0].result, strict=True))
    if not any(values.any() for values in reference[order[0]][0].gradient.values()):
        raise Error(
            "check_step sees no gradient. The step must call an optimiser of torch.optim, or else "
            "leave the gradients in place when it returns"
        )

    for world_size, plan in plans.items():
        # A job that fails in an empty share would hide what the steps before it have shown.
        for is_empty in (False, True):
            steps = [shares for shares in plan if _has_empty_share(shares) == is_empty]
            outcome = run(world_size, [_cut(shares) for shares in steps]) if steps else None
            if outcome and (finding := _find_fault(outcome, steps, reference, tolerance)):
                raise AssertionError(f"At world size {world_size}, {finding}")


def _plan(world_size: int, accumulations: Sequence[int], uneven: bool, empty: bool) -> list[Shares]:
    """Even shares come first, so that a mistake shows in the simplest step that has it."""
    kinds: list[Callable[[int, int], int]] = [lambda rank, i: 4]
    if uneven:
        kinds.append(lambda rank, i: 2 + (2 * rank + 3 * i) % 5)
    if empty and world_size > 1:
        rest = kinds[-1]
        kinds.append(lambda rank, i: 0 if rank == world_size - 1 else rest(rank, i))
    return [
        [[kind(rank, i) for i in range(count)] for rank in range(world_size)]
        for kind in kinds
        for count in accumulations
    ]


def _cut(shares: Shares) -> list[list[range]]:
    """The rows of each rank's micro-batches."""
    ends = pairwise(accumulate((n for own in shares for n in own), initial=0))
    return [[range(*next(ends)) for _ in own] for own in shares]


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
        begun = min(rank.err.count(MARK) for rank in outcome.ranks)
        when = _name(steps[begun - 1]) if begun else "before the first step"
        is_empty = begun and _has_empty_share(steps[begun - 1])
        hint = "\nA rank with no samples must still make every collective." if is_empty else ""
        return f"{when}, the job failed.{hint}\n{describe_failure(outcome, outcome.failure)}"
    for scale, (i, shares) in product(range(len(SCALES)), enumerate(steps)):
        pieces = [rows for own in _cut(shares) for rows in own]
        seen = [rank.result[i][scale] for rank in outcome.ranks]
        whole = reference[range(pieces[-1].stop)][scale]
        parts = [reference[rows][scale] for rows in pieces if rows]
        if finding := _judge(shares, seen, whole, parts, tolerance):
            return f"{_name(shares)}, {finding}"
    return None


def _has_empty_share(shares: Shares) -> bool:
    return not all(map(all, shares))


def _judge(
    shares: Shares,
    ranks: list[Observation],
    whole: Observation,
    parts: list[Observation],
    tolerance: float,
) -> str | None:
    """`whole` is one process on all samples, and `parts` on each micro-batch that has any."""
    limit = tolerance * np.abs(_joined(whole.gradient)).max()
    for name, right in whole.gradient.items():
        for rank, seen in enumerate(ranks):
            wrong = np.flatnonzero(~(np.abs(seen.gradient[name] - right) <= limit))
            if len(wrong) > 0:
                return (
                    f'"{name}" is the first wrong parameter: element {wrong[0]} of its gradient is '
                    f"{seen.gradient[name][wrong[0]]:.6g} on rank {rank}, but "
                    f"{right[wrong[0]]:.6g} in one process.\n"
                    f"Likely reason: {_explain(shares, ranks, whole, parts)}."
                )
    for name, first in ranks[0].weights_after.items():
        for rank, seen in enumerate(ranks):
            if not np.array_equal(seen.weights_after[name], first, equal_nan=True):
                return (
                    f'the gradients are close, but "{name}" ends with other bits on rank {rank} '
                    "than on rank 0.\nLikely reason: the ranks' optimisers or their sums differ, "
                    "so the replicas will drift apart."
                )
    return None


def _joined(arrays: Arrays) -> Array:
    return np.concatenate(list(arrays.values()))


def _close(a: Array, b: Array | float) -> bool:
    return bool(np.abs(a - b).max() <= 1e-3 * np.abs(b).max())


def _explain(
    shares: Shares, ranks: list[Observation], whole: Observation, parts: list[Observation]
) -> str:
    gradients = [_joined(seen.gradient) for seen in ranks]
    start = _joined(whole.weights_before)
    if not all(_close(_joined(seen.weights_before), start) for seen in ranks):
        return "the ranks start from other weights than one process does"
    if not np.isfinite(gradients).all():
        if not _has_empty_share(shares):
            return "it is not finite"
        return "it is not finite, as after a division by an empty share's 0 samples"
    if all(_close(gradient, gradients[0]) for gradient in gradients):
        return _explain_weighting(shares, gradients[0], whole, parts)
    if any(seen.syncing == [] for seen in ranks):
        return (
            "the forward pass bypasses DistributedDataParallel, so the gradients are never summed. "
            "Call the wrapper itself, and not its module or its forward"
        )
    if any(seen.syncing and not seen.syncing[-1] for seen in ranks):
        return (
            "no_sync is left on, so the gradients are never summed. The last forward pass and its "
            "backward must be outside it"
        )
    return "the ranks disagree, so the sum misses some of them, or is changed afterwards"


def _explain_weighting(
    shares: Shares, gradient: Array, whole: Observation, parts: list[Observation]
) -> str:
    """Finds how much each micro-batch counts in the gradient, beside how much it should."""
    counts = np.array([n for own in shares for n in own if n > 0])
    terms = np.stack([_joined(part.raw) for part in parts], axis=1)
    if not _close(terms @ (counts / counts.sum()), _joined(whole.raw)):
        return (
            "even in one process, the step's gradient is not the mean of its samples' gradients. "
            "Its loss may be a sum, or the model may have dropout or batch normalisation, which "
            "should be in eval mode for this check"
        )
    weights = np.linalg.lstsq(terms, gradient)[0].astype(np.float64)
    clips = any(not _close(_joined(part.gradient), _joined(part.raw)) for part in parts)
    clipping = "the gradients are clipped before the sum. Clip once, after it"
    if not _close(terms @ weights, gradient):
        return clipping if clips else "none that this check knows"

    factors = weights * counts.sum() / counts
    if _close(factors, factors[0]):
        divisor = f"a wrong divisor: the gradient is {factors[0]:.4g} times the right one"
        return _explain_factor(float(factors[0]), shares) or (clipping if clips else divisor)
    is_even = len({n for own in shares for n in own}) == 1
    if clips and (is_even or not _close(weights, weights[0])):
        return clipping
    if is_even:
        return (
            f"the micro-batches count {(factors.round(3) + 0).tolist()} times, and not once each. "
            "Perhaps zero_grad or the optimiser's step is inside the loop over them"
        )
    return (
        "a mean of means, in which a sample of a small share counts more than one of a large "
        "share. Add up the samples' losses, and divide by the number of samples on all ranks"
    )


def _explain_factor(factor: float, shares: Shares) -> str | None:
    ranks, passes = len(shares), len(shares[0])
    if _has_empty_share(shares) and np.isclose(factor, sum(map(any, shares)) / ranks, rtol=1e-3):
        return "a mean of means, in which a rank with no samples counts too"
    divisors = {f"the world size, {ranks}": ranks, f"the {passes} micro-batches": passes}
    for what, count in divisors.items():
        if np.isclose(factor, count, rtol=1e-3):
            return f"a missing division by {what}"
        if np.isclose(factor, 1 / count, rtol=1e-3):
            hint = ". DistributedDataParallel divides by that itself" if count == ranks else ""
            return f"a doubled division by {what}{hint}"
    return None

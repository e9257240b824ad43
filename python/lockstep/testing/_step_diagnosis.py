"""Says what is wrong with a training step, from what it did on each rank and in one process."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Arrays = dict[str, Array]  # By parameter.
Shares = list[list[int]]  # The samples in each of each rank's micro-batches.

# Clipping would hide a wrong divisor, and gradients that are too small to clip would hide a clip in
# the wrong place. So each step runs with its gradients multiplied by each of these.
SCALES = (2.0**-12, 1.0, 2.0**8)


@dataclass
class Observation:
    """One step on one rank."""

    gradient: Arrays  # As the optimiser got it.
    raw: Arrays  # As the rank's own backward passes gave it, before any sum or clipping.
    weights_before: Arrays
    weights_after: Arrays
    # Under DDP: for each of its forward passes, whether no_sync was off.
    syncing: list[bool] | None


def judge(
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
    if not all(
        _close(_joined(seen.weights_before), _joined(whole.weights_before)) for seen in ranks
    ):
        return "the ranks start from other weights than one process does"
    if not np.isfinite(gradients).all():
        if all(map(all, shares)):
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
        return _explain_factor(float(factors[0]), shares) or (
            clipping
            if clips
            else f"a wrong divisor: the gradient is {factors[0]:.4g} times the right one"
        )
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
    if not all(map(all, shares)) and np.isclose(factor, sum(map(any, shares)) / ranks, rtol=1e-3):
        return "a mean of means, in which a rank with no samples counts too"
    for what, count in (
        (f"the world size, {ranks}", ranks),
        (f"the {passes} micro-batches", passes),
    ):
        if np.isclose(factor, count, rtol=1e-3):
            return f"a missing division by {what}"
        if np.isclose(factor, 1 / count, rtol=1e-3):
            return f"a doubled division by {what}" + (
                ". DistributedDataParallel divides by that itself" if count == ranks else ""
            )
    return None

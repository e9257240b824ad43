"""Rules about gradients and weights. A mistake here spoils all that follows, so the first one ends
the search."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from lockstep.check import _comparison as compare
from lockstep.check._comparison import Difference, Ranks, Tolerance, agree, by_name, merge, size
from lockstep.check._report import Finding, Verdict
from lockstep.check._weighing import fair_columns, fit, parts_of, unequal_terms, weigh

KINDS = ("replicas", "weight", "scale", "clipping", "gradient", "update")


@dataclass
class Layout:
    """How the ranks hold the model."""

    whole: set[str]  # Parameters that are copies, or DTensors. The rest may be shards made by hand.
    is_divided: bool  # The ranks compute different parts of the model, so they may share samples.


def layout_of(step: Ranks, alone: Ranks | None) -> Layout:
    weights, gradients = by_name(step, "before"), by_name(step, "gradient")
    used = set.union(*(rank.used for rank in step))
    if alone and all(alone[0].used <= rank.before.keys() for rank in step):
        shapes = {name: sketch.shape for name, sketch in alone[0].before.items()}
        whole = {n for n, pieces in weights.items() if all(p.shape == shapes.get(n) for p in pieces)}
    else:
        is_under_ddp = step[0].syncing is not None and not alone
        whole = {n for n, pieces in gradients.items() if agree(pieces) and merge(pieces).any()}
        whole |= {n for n, pieces in weights.items() if is_under_ddp or np.isnan(pieces[0].values).any()}
    own = (sketch for one in step[0].passes for sketch in one.gradient.values())
    is_divided = any(np.isnan(sketch.values).any() for sketch in own)
    return Layout(whole & used, is_divided or bool(gradients.keys() - whole))


def judge(
    steps: list[Ranks],
    alone: list[Ranks],
    layout: Layout,
    tolerance: Tolerance,
    comparable: list[bool],
    why_not: str,
) -> dict[str, Verdict]:
    """`comparable` says for each step whether one process is known to have had the same samples."""
    verdicts: dict[str, Verdict] = dict.fromkeys(KINDS, why_not)
    with np.errstate(all="ignore"):
        for result in _search(steps, alone, layout, tolerance, comparable):
            if isinstance(result, Finding):
                for kind in (kind for kind in KINDS if verdicts[kind] is not None):
                    verdicts[kind] = f"the finding under {result.kind} comes first"
                return verdicts | {result.kind: result}
            verdicts |= result or {}
    return verdicts


def _search(
    steps: list[Ranks], alone: list[Ranks], layout: Layout, tolerance: Tolerance, same: list[bool]
) -> Iterator[Finding | dict[str, Verdict] | None]:
    yield _replicas_at_the_start(steps[0], layout)
    for step in steps:
        yield _clipped_apart(step, layout) or _shards_scaled_apart(step, layout)
    yield _replicas_drift(steps, layout, tolerance)
    yield {"replicas": None} if layout.whole else {}
    yield _unmoved(steps)
    yield _uncleared(steps)

    weighings = [weigh(step, layout.whole) for step in steps]
    yield from (weighing.finding for weighing in weighings)
    if all(weighing.is_fair for weighing in weighings):
        yield {"weight": None, "clipping": None}
    if total := weighings[0].total:
        reference = weigh(alone[0], layout.whole).total if alone else None
        yield _wrong_total(steps[0], total, reference)
        yield {"scale": None} if np.isclose(total, reference or 1, rtol=1e-3) else {}

    has_drifted = False
    for step, one, is_same in zip(steps, alone, same, strict=False):
        # Rounding grows from step to step, and can tip a ReLU over. A mistake comes at once.
        slack = 5 if compare.weights_differ(step, one, 0) and step[0].number > 1 else 1
        if has_drifted and slack > 1:
            break
        is_summed = _is_summed(step, layout)
        has_drifted = is_summed and bool(compare.gradients_differ(step, one, "summed", tolerance, 0.05))
        if finding := _against_one_process(step, one, layout, tolerance, slack, has_drifted):
            if is_same:
                yield finding
            break
        yield dict.fromkeys(KINDS[1:], None)
        if not is_summed:
            yield {"gradient": "no optimiser gets the sum, so only the update was compared"}


def _is_summed(step: Ranks, layout: Layout, field: str = "gradient") -> bool:
    gradients = by_name(step, field)
    return bool(gradients) and all(agree(gradients[name]) for name in layout.whole & gradients.keys())


def _apart(step: Ranks, layout: Layout, field: str, drift: float) -> list[tuple[str, float]]:
    """The replicas that differ, and how far, as a fraction of their size."""
    before, found = by_name(step, "before"), []
    for name, pieces in by_name(step, field).items():
        if name in layout.whole and name in before:
            limit = drift * size(merge(pieces) - merge(before[name]))
            if (distance := compare.spread(pieces)) > limit:
                found.append((name, distance / (size(merge(pieces)) or distance)))
    return found


def _replicas_at_the_start(step: Ranks, layout: Layout) -> Finding | None:
    apart = [one for one in _apart(step, layout, "before", 0) if one[1] > 1e-6]
    if not apart:
        return None
    what = f"the ranks start from different weights: {_some(apart)}"
    reason = "each rank initialises with its own seed. Broadcast the weights from rank 0"
    return Finding("replicas", step[0].passes[0].place, what, reason, parameter=apart[0][0])


def _some(apart: list[tuple[str, float]]) -> str:
    return f'"{apart[0][0]}" differs by {apart[0][1]:.3g} of its norm{_others(len(apart))}'


def _others(count: int) -> str:
    return f", and {count - 1} more parameter{'s' * (count > 2)} too" * (count > 1)


def _replicas_drift(steps: list[Ranks], layout: Layout, tolerance: Tolerance) -> Finding | None:
    aparts = [_apart(step, layout, "after", tolerance.drift) for step in steps]
    first = next((i for i, apart in enumerate(aparts) if apart), None)
    if first is None or (tolerance.drift and not all(aparts[first:])):
        return None  # A script may average the weights every few steps.
    step, apart = steps[first], aparts[first]
    kind, place, syncing = "replicas", step[0].passes[-1].place, step[0].syncing
    gradients = by_name(step, "gradient")
    unsummed = [one for one in apart if one[0] in gradients and not agree(gradients[one[0]])]
    if not unsummed:
        place = step[0].place
        reason = "the ranks update differently. Give all the same optimiser, or broadcast the result"
        if len({tuple(rank.rates) for rank in step}) > 1 and step[0].held == step[-1].held:
            kind, rates = "schedule", ", ".join(f"{rank.rates[0]:.4g}" for rank in step if rank.rates)
            reason = f"their learning rates are {rates}. Advance the schedule alike on every rank"
    elif syncing == []:
        reason = (
            "the forward pass bypasses DistributedDataParallel, so the gradients are never summed. "
            "Call the wrapper itself, and not its module or its forward"
        )
    elif syncing and not syncing[-1]:
        reason = (
            "no_sync is left on, so the gradients are never summed. The last forward pass and its "
            "backward must be outside it"
        )
    else:
        kind, apart = "gradient" if layout.is_divided else kind, unsummed
        reason = (
            "each rank has its own gradient for it. Sum that over the ranks, and change it alike "
            "on all of them afterwards"
        )
    what = f"the ranks' weights drift apart: {_some(apart)}"
    return Finding(kind, place, what, reason, step[0].number, apart[0][0])


def drift_by_dropout(steps: list[Ranks], layout: Layout) -> Finding | None:
    """For a script whose replicas stay equal while dropout is off."""
    if finding := _replicas_drift(steps, layout, Tolerance()):
        reason = "ranks that share an activation drop different parts of it. Give them one seed"
        return replace(finding, kind="replicas", reason=reason)
    return None


def _clipped_apart(step: Ranks, layout: Layout) -> Finding | None:
    for clips in zip(*(rank.clips for rank in step), strict=False):
        norms = [norm for norm, _ in clips]
        if np.ptp(norms) > 1e-3 * max(norms):
            if _is_summed(step, layout, "unclipped"):
                reason = _SHARD_NORM
            elif _is_summed(step, layout) or not _apart(step, layout, "after", 1e-3):
                reason = "the gradients are clipped before the sum. Clip once, after it"
            else:
                return None  # They are never summed, which another rule reports.
            what = f"the ranks clip by different norms: {', '.join(f'{n:.4g}' for n in norms)}"
            return Finding("clipping", clips[0][1], what, reason, step[0].number)
    return None


_SHARD_NORM = (
    "each rank clips by the norm of its own shards. Add up the squares of the norms over all "
    "ranks first, and count a replicated parameter once"
)


def _shards_scaled_apart(step: Ranks, layout: Layout) -> Finding | None:
    """Finds clipping that is written by hand: each rank's gradient is right but for a factor."""
    factors = []
    for rank in step:
        names = [name for name in rank.gradient if name in layout.whole]
        values = compare.flat(rank.gradient[name].values for name in names)
        if len(columns := fair_columns(parts_of(step, names))) != 1:
            return None
        is_known = ~np.isnan(values + columns[0])
        multiples, misfit = fit([columns[0][is_known]], values[is_known])
        factors.append(float(multiples[0]) if misfit < 1e-3 else np.nan)
    is_sharded = layout.is_divided or step[0].held != step[-1].held or np.isnan(values).any()
    if not (is_sharded and np.ptp(factors) > 2e-3 * np.abs(factors).max()):
        return None
    most, least = np.argmax(factors), np.argmin(factors)
    what = f"rank {most} scales its gradient {factors[most] / factors[least]:.3g} times as much as rank {least}"
    return Finding("clipping", step[0].place, what, _SHARD_NORM, step[0].number)


def _unmoved(steps: list[Ranks]) -> Finding | None:
    ranks = [rank for step in steps for rank in step]
    pushed = {n for r in ranks for one in r.passes for n, g in one.gradient.items() if g.square}
    pushed -= set.union(*(rank.held for rank in ranks))
    still = [
        name
        for name in steps[0][0].before
        if name in pushed
        and all(r.before[name].square == r.after[name].square for r in ranks if name in r.before)
    ]
    if not still or len(steps) < 2 or not any(rate for rank in ranks for rate in rank.rates):
        return None
    what = f'"{still[0]}" gets a gradient, but has not moved after {len(steps)} steps{_others(len(still))}'
    reason = "no optimiser's step covers it. Add it to one, or freeze it with requires_grad_(False)"
    if steps[0][0].strangers:
        reason = (
            "the optimiser holds tensors that the model no longer uses. Create it after the model "
            "is sharded, moved or given new layers"
        )
    return Finding("update", steps[0][0].place, what, reason, parameter=still[0])


def _uncleared(steps: list[Ranks]) -> Finding | None:
    for rank in range(len(steps[0])):
        open_passes: dict[str, set[str]] = {}  # Where each parameter's unused gradient came from.
        for step in (ranks[rank] for ranks in steps):
            places = {one.place for one in step.passes}
            for name in step.uncleared:
                if name in step.gradient and name in open_passes and not open_passes[name] & places:
                    what = f'"{name}" still has the gradient of an earlier step, which counts again'
                    reason = "the gradients are never cleared. Call zero_grad in every step"
                    return Finding("weight", step.passes[0].place, what, reason, step.number, name)
            for one in step.passes:
                for name in one.gradient:
                    open_passes.setdefault(name, set()).add(one.place)
            open_passes |= {name: set() for name in step.gradient}
    return None


def _divisor(step: Ranks, ratio: float) -> str | None:
    ranks, passes = len(step), len(step[0].passes)
    counts = {f"the world size, {ranks}": ranks, f"the {passes} micro-batches": passes}
    names = [name for name, count in counts.items() if count > 1]
    if missing := [name for name in names if np.isclose(ratio, counts[name], rtol=0.02)]:
        return f"a missing division by {', or by '.join(missing)}. Divide by that exactly once"
    if doubled := [name for name in names if np.isclose(ratio, 1 / counts[name], rtol=0.02)]:
        hint = "DDP and FSDP divide by the world size themselves"
        return f"a doubled division by {', or by '.join(doubled)}. {hint}"
    return None


def _wrong_total(step: Ranks, total: float, alone: float | None) -> Finding | None:
    """The weights of a mean add up to 1, or to any constant that the loss has in one process too."""
    terms, passes = step[0].passes[0].reductions[0], len(step[0].passes)

    def is_near(value: float, *others: float) -> bool:
        return any(other != 1 and abs(value / other - 1) < 1e-3 for other in others)

    wrong = [passes, 1 / passes] if terms.is_cross_entropy else [passes]
    if alone and is_near(total / alone, len(step), 1 / len(step)):
        ratio, reference = total / alone, "that of one process"
    elif terms.is_mean and is_near(total, *wrong):
        ratio, reference = total, "that of the mean loss"
    else:
        return None
    what = f"the gradient is {ratio:.4g} times {reference}"
    return Finding("scale", step[0].passes[0].place, what, _divisor(step, ratio) or "", 1)


def _against_one_process(
    step: Ranks, alone: Ranks, layout: Layout, tolerance: Tolerance, slack: float, is_rough: bool
) -> Finding | None:
    def finding(kind: str, place: str, thing: str, found: Difference, reason: str) -> Finding:
        what = f'the {thing} of "{found.name}" differs from that of one process by {found.error:.1%}'
        what += _others(found.count)
        if found.ratio is not None:
            what = f"the {thing} is {found.ratio:.4g} times that of one process"
        return Finding(kind, place, what, reason, step[0].number, found.name)

    place = next((one.place for rank in step for one in rank.passes), step[0].place)
    if _is_summed(step, layout):
        if found := compare.gradients_differ(step, alone, "summed", tolerance, slack):
            if unequal := unequal_terms(step):
                return unequal
            if found.ratio is None:
                return finding("gradient", place, "gradient", found, _why_wrong(step, alone, found))
            divisor = _divisor(step, found.ratio)
            if divisor or not _is_scaled_by_hand(alone, layout):
                return finding("scale", place, "gradient", found, divisor or _WRONG_DIVISOR)
        if found := found or compare.gradients_differ(step, alone, "gradient", tolerance, slack):
            place = step[0].clips[0][1] if step[0].clips else step[0].place
            reason = "the norm is not that of the whole gradient. Count each element once in it"
            return finding("clipping", place, "clipped gradient", found, reason)
    is_exact = _is_summed(step, layout) and not is_rough
    limit = 0.1 * slack if step[0].is_half else 0.01 if is_exact else 0.04 * slack
    if not (found := compare.updates_differ(step, alone, limit)):
        return None
    if _is_summed(step, layout):
        reason = "the optimiser's settings or state depend on the ranks. Make them those of one"
        return finding("update", step[0].place, "update", found, reason)
    summed = {name for name, pieces in by_name(step, "gradient").items() if agree(pieces)}
    if summed and found.name not in summed:
        reason = "its gradient is not summed over the ranks. Unfreeze layers before DDP wraps them"
        return finding("gradient", place, "update", found, reason)
    if divisor := _divisor(step, found.ratio or 1):
        return finding("scale", step[0].place, "update", found, divisor)
    reason = "the ranks' steps are joined wrongly. Average the gradients, and then take one step"
    return unequal_terms(step) or finding("update", step[0].place, "update", found, reason)


_WRONG_DIVISOR = "a wrong divisor. Divide once, by the number of samples on all ranks"


def _is_scaled_by_hand(alone: Ranks, layout: Layout) -> bool:
    names = [name for name in alone[0].summed if name in alone[0].before]
    if not (parts := parts_of(alone, names)):
        return False
    total = np.sum([part.column for part in parts], axis=0)
    return size(compare.flat(alone[0].summed[name].values for name in names)) < 0.99 * size(total)


def _why_wrong(step: Ranks, alone: Ranks, found: Difference) -> str:
    if not np.isfinite(found.error):
        return "it is not finite, as after a division by an empty share's 0 samples"
    if len(step[0].rates) > len(alone[0].rates) > 0:
        return "the optimiser steps inside the loop over micro-batches. Call it once, after them"
    if compare.same_loss(step, alone):
        return (
            "the loss is right, so the backward pass lacks a sum over the ranks, or has one too "
            "many. torch.distributed's collectives carry no gradient; those of its nn.functional do"
        )
    return (
        "the loss differs too, so a rank computes something from its own samples or shards that "
        "needs those of all ranks. Gather or sum that value first"
    )


def judge_schedule(steps: list[Ranks], alone: list[Ranks], why_not: str) -> Verdict:
    """A larger batch may have another learning rate, so rates are only compared at equal batches."""
    if not steps[0][0].rates:
        return "the script has no optimiser of torch.optim"
    ticks = ""
    for step, one in zip(steps, alone, strict=False):
        ours, theirs = step[0], one[0]
        if len(ours.ticks) != len(theirs.ticks) and max(len(ours.ticks), len(theirs.ticks)) > 1:
            ticks = (
                f"the schedule advances {len(ours.ticks)} times in a step, and {len(theirs.ticks)} "
                "in one process. Advance it once after each step of the optimiser"
            )
        rows = (len(np.unique(compare.rows_in(ranks))) for ranks in (step, one))
        is_equal_batch = np.isclose(*rows, rtol=0.2) and len(ours.rates) == len(theirs.rates)
        # Ranks that divide the parameters among their optimisers have fewer groups.
        if not np.allclose(*(sorted({*s.rates})[-1:] for s in (ours, theirs)), rtol=1e-4, atol=0) or (
            is_equal_batch and not np.allclose(ours.rates, theirs.rates, rtol=1e-4, atol=0)
        ):
            if not (is_equal_batch or ticks):
                return "one process has another batch size and another rate, which may be meant"
            a, b = max(zip(ours.rates, theirs.rates, strict=False), key=lambda r: abs(r[0] - r[1]))
            what = f"the learning rate is {a:.4g}, but {b:.4g} in one process"
            reason = ticks or "it depends on the world size. Compute it from the whole batch"
            place = ours.ticks[0] if ticks and ours.ticks else ours.place
            return Finding("schedule", place, what, reason, ours.number)
    return None if alone else why_not


def judge_resume(steps: list[Ranks], resumed: list[Ranks], draws_differ: set[int]) -> Verdict:
    """`steps` are those of the unbroken run from the point at which the other one was saved."""
    for step, again in zip(steps, resumed, strict=False):
        ours, theirs = again[0], step[0]
        drift = compare.weights_differ(again, step) if ours.number == 1 else None
        gradient = compare.gradients_differ(again, step, "gradient", Tolerance())
        if drift:
            what = f'"{drift.name}" differs by {drift.error:.3g} of its norm{_others(drift.count)}'
            lost = "all the weights"
        elif not all(map(compare.same_rows, ([r] for r in again), ([r] for r in step))):
            what, lost = "the ranks read other samples", "the epoch, and the position in it"
            lost += ", and each rank's random state" * (ours.number in draws_differ)
        elif not np.allclose(ours.rates, theirs.rates, rtol=1e-5, atol=0):
            what = f"the learning rate is {max(ours.rates):.4g} and not {max(theirs.rates):.4g}"
            lost = "the state of the optimiser and of its scheduler"
        elif gradient:
            what = f'the gradient of "{gradient.name}" differs by {gradient.error:.1%}'
            lost = "each rank's random state" if ours.number in draws_differ else "all the loss reads"
        elif update := compare.updates_differ(again, step, 0.1 if ours.is_half else 0.01):
            what = f'the update of "{update.name}" differs by {update.error:.1%}'
            lost = "the state of the optimiser, from every rank that holds a part of it"
        else:
            continue
        what = f"the resumed run does not repeat step {theirs.number} of the unbroken one: {what}"
        return Finding("resume", ours.place, what, f"something is lost. Save and load {lost}")
    return None

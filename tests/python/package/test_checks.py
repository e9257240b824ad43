"""Each check passes what is right, and explains each mistake that is planted in it."""

import contextlib
import re
import textwrap
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch import nn

import lockstep
from lockstep.testing import check_step, check_sync

pytestmark = pytest.mark.usefixtures("warm_python")


def sync(world, own, mistake=None):
    samples = np.array(sum(batch.samples for batch in own))
    if mistake == "early return" and samples == 0:
        return own[0].gradient
    weights = [1 if mistake == "mean of means" else batch.samples for batch in own]
    total = np.array(sum(weights))
    world.all_reduce(total)
    sums = [
        sum(w * g for w, g in zip(weights, gradients, strict=True))
        for gradients in zip(*(b.gradient for b in own), strict=True)
    ]
    for values in sums:
        world.all_reduce(values)
    return [values / total for values in sums]


def test_a_right_sync_passes():
    check_sync(sync)


@pytest.mark.parametrize(
    ("mistake", "report"),
    [
        ("mean of means", r'(?s)At world size 3, step 3.*"0.weight" is the first wrong.*mean of'),
        ("early return", r"(?s)rank 2 made no call.*an early return"),
    ],
)
def test_a_wrong_sync_gets_the_reason(mistake, report):
    with pytest.raises(AssertionError, match=report):
        check_sync(partial(sync, mistake=mistake))


def test_a_check_that_could_prove_nothing_is_refused():
    with pytest.raises(lockstep.Error, match="at least 1"):
        check_sync(sync, world_sizes=[])
    with pytest.raises(lockstep.Error, match=r"at least \d+ rows"):
        check_step(make_step, X[:5], Y[:5])
    with pytest.raises(lockstep.Error, match="sees no gradient"):
        check_step(partial(make_step, "no optimiser"), X, Y)


X, Y = torch.randn(64, 5, generator=torch.Generator().manual_seed(0)), torch.arange(64) % 3


def make_step(mistake=None):
    model = nn.parallel.DistributedDataParallel(
        nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 3))
    )
    optimizer = torch.optim.AdamW(model.parameters())
    size = dist.get_world_size()

    def step(batches):
        samples = torch.tensor(sum(len(y) for _, y in batches))
        if mistake == "skip empty" and samples == 0:
            return
        dist.all_reduce(samples)
        if mistake != "no zero_grad":
            optimizer.zero_grad()
        for i, (x, y) in enumerate(batches, 1):
            syncs = i == len(batches) and mistake not in ("no_sync", "clip first")
            with contextlib.nullcontext() if syncs else model.no_sync():
                scores = (model.module if mistake == "bypass" else model)(x)
                loss = nn.functional.cross_entropy(scores, y, reduction="sum") / samples
                if mistake == "mean of means":
                    loss = nn.functional.cross_entropy(scores, y) / len(batches) / size
                (loss * {"missing": size * size, "doubled": 1}.get(mistake, size)).backward()
        # The low limit always clips, and the high one never does on this data.
        nn.utils.clip_grad_norm_(model.parameters(), 10 if mistake == "clip first" else 0.05)
        if mistake == "clip first":
            for parameter in model.parameters():
                dist.all_reduce(parameter.grad, dist.ReduceOp.AVG)
        if mistake == "no optimiser":
            model.zero_grad()
        elif mistake != "bypass":  # This one leaves its gradients in place, as a step may.
            optimizer.step()

    return model, step


def test_a_right_step_passes():
    check_step(make_step, X, Y)


@pytest.mark.parametrize(
    ("mistake", "reason"),
    [
        ("bypass", "bypasses DistributedDataParallel"),
        ("no_sync", "no_sync is left on"),
        ("mean of means", "a mean of means"),
        ("missing", "a missing division by the world size"),
        ("doubled", "a doubled division by the world size"),
        ("clip first", "clipped before the sum"),
        ("no zero_grad", "Call zero_grad"),
        ("skip empty", "A rank with no samples must still make every collective"),
    ],
)
def test_a_wrong_step_gets_the_reason(mistake, reason):
    with pytest.raises(AssertionError, match=reason) as failure:
        check_step(partial(make_step, mistake), X, Y, world_sizes=[2])
    if mistake == "mean of means":
        shown = ".*".join(map(re.escape, block_of_manual("At world size").strip().split("...")))
        assert re.search(shown, str(failure.value), re.S)
        assert "Equal shares passed" in str(failure.value)


def make_token_step(style):
    """Each sample is five tokens, and some tokens are padding."""
    model = net = nn.Sequential(nn.Linear(1, 8), nn.Tanh(), nn.Dropout(0.1), nn.Linear(8, 3))
    size = dist.get_world_size()
    if style == "fsdp":
        from torch.distributed import device_mesh, fsdp

        fsdp.fully_shard(model, mesh=device_mesh.init_device_mesh("cpu", (size,)))
    else:
        net = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)

    def step(batches):
        dist.all_reduce(tokens := sum((x > -0.5).sum() for x, _ in batches))
        for x, y in batches:
            with torch.autocast("cpu", enabled=style == "bfloat16"):
                scores = net(x[..., None]).transpose(1, 2).float()
            targets = torch.where(x > -0.5, y[:, None], -100)
            loss = nn.functional.cross_entropy(scores, targets, reduction="sum") * size / tokens
            if style == "token mean":
                loss = nn.functional.cross_entropy(scores, targets) / len(batches)
                loss = (0 * scores).sum() + loss  # An even part must not hide the uneven one.
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        for _ in range({"per rank": size, "per micro-batch": len(batches)}.get(style, 1)):
            schedule.step()

    return net, step


def make_divided_step():
    torch.manual_seed(0)
    rank, size = dist.get_rank(), dist.get_world_size()
    up, down = torch.randn(5, 6).chunk(size, 1)[rank], torch.randn(6, 3).chunk(size)[rank]
    model = nn.ParameterDict({"up": up.clone(), "down": down.clone()})
    optimizer = torch.optim.SGD(model.parameters(), 0.1)

    def step(batches):
        dist.all_gather_object(everyones := [None] * size, batches)
        x, y = map(torch.cat, zip(*sum(everyones, []), strict=True))
        part = (x @ model["up"]).tanh() @ model["down"]
        dist.all_reduce(whole := part.detach().clone())
        nn.functional.cross_entropy(whole + part - part.detach(), y).backward()
        optimizer.step()
        optimizer.zero_grad()

    return model, step


@pytest.mark.parametrize(
    "setup",
    [partial(make_token_step, "bfloat16"), partial(make_token_step, "fsdp"), make_divided_step],
)
def test_rounding_dropout_and_shards_are_no_mistakes(setup):
    check_step(setup, X, Y, world_sizes=[2], empty_shares=False)


@pytest.mark.parametrize(
    ("style", "reason"),
    [
        ("token mean", r"its own number of tokens \(\d+ and \d+\)"),
        ("per rank", r"(?s)the learning rate is .* advances 2 times"),
        ("per micro-batch", r"(?s)the learning rate is .* advances 4 times"),
    ],
)
def test_tokens_and_schedules_are_named(style, reason):
    with pytest.raises(AssertionError, match=reason):
        check_step(partial(make_token_step, style), X, Y, world_sizes=[2], empty_shares=False)


MANUAL = Path(__file__).parents[3] / "docs/python.md"


def block_of_manual(beginning):
    return re.search(rf"```\w+\n({re.escape(beginning)}.*?)```", MANUAL.read_text(), re.S)[1]


# What the manual's loop takes for granted, and a check that the loop has trained one model.
BEFORE_THE_LOOP = """
from torch.nn.functional import cross_entropy
model = torch.nn.Linear(3, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
batches = [(torch.eye(16, 3), torch.zeros(16, dtype=torch.int64))] * 3
"""
AFTER_THE_LOOP = """
import lockstep.testing
lockstep.testing.assert_replicas_agree(model)
assert cross_entropy(model(x), y) < loss
"""


def test_the_manuals_report_is_real(start):
    script = block_of_manual("# ddp.py") + textwrap.dedent("""
        if dist.get_rank() == 1:
            raise ValueError("no such column")
        dist.barrier()
    """)
    assert block_of_manual("rank 1 raised") in start(script).finish()[1]


def test_the_manuals_samples_run(start, tmp_path, monkeypatch):
    samples = dict(re.findall(r"```python\n# (\w+\.py)\n(.*?)```", MANUAL.read_text(), re.S))
    assert list(samples) == ["ddp.py", "sum.py", "test_training.py"]
    loop = BEFORE_THE_LOOP + block_of_manual("sync = ") + AFTER_THE_LOOP
    status, output = start(samples["ddp.py"] + loop).finish()
    assert status == 0, output
    monkeypatch.undo()  # The rest runs on a plain Python, as it does for a user.
    assert start(samples["sum.py"], launcher="python").finish() == (0, "[6. 6.]\n" * 4)
    (tmp_path / "test_training.py").write_text(samples["test_training.py"])
    status, output = start("import pytest; exit(pytest.main(['-q']))", launcher="python").finish()
    assert status == 0 and "4 passed" in output, output

"""GradientSync for PyTorch: its gradient, its bits, and its check of the loss."""

import copy
import random
from collections import UserDict
from types import MappingProxyType

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import lockstep
from lockstep.testing import assert_replicas_agree, on_ranks, ranks
from lockstep.torch import GradientSync

pytestmark = pytest.mark.usefixtures("warm_python")


def test_it_has_the_gradient_of_the_whole_batch():
    def body(world):
        model = nn.ModuleDict({"used": nn.Linear(3, 1), "unused": nn.Linear(1, 1)})
        sync = GradientSync(model)
        assert_replicas_agree(model)
        x = torch.arange(15.0).view(5, 3)  # Fewer samples than micro-batches.
        loss = sync.backward(lambda rows: model.used(rows).square().mean(), x)
        expected = model.used(x).square().mean()
        assert loss == pytest.approx(expected.item())
        torch.testing.assert_close(
            model.used.weight.grad, torch.autograd.grad(expected, model.used.weight)[0]
        )
        assert model.unused.weight.grad is None
        model.used.bias.requires_grad_(False)
        loss = sync.backward(lambda rows: model.used(rows).square().sum(), x, divisor=10)
        assert loss == pytest.approx(expected.item() / 2)
        with pytest.raises(lockstep.Error, match="different batches"):
            sync.backward(model.used, x[world.rank :: 2])
        with pytest.raises(lockstep.Error, match="float32 on the CPU, but weight is torch.float64"):
            GradientSync(nn.Linear(1, 1).double())

    on_ranks(2, body)


def perceptron(*middle):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 16), *middle, nn.Tanh(), nn.Linear(16, 3))


def train(steps, saved=None, restores_first=False, kind=dict):
    """Returns the weights and the generator's state. Each of the three generators adds noise."""
    model = perceptron(nn.Dropout())
    batch = kind({"x": torch.randn(20, 6), "y": torch.arange(20) % 3})
    sync = None if restores_first else GradientSync(model)
    if saved:
        model.load_state_dict(saved[0])
        torch.set_rng_state(saved[1])
    sync, optimizer = sync or GradientSync(model), torch.optim.SGD(model.parameters(), 0.1)

    def loss_of(rows):
        x = rows["x"] * random.random() + np.random.rand()
        return functional.cross_entropy(model(x), rows["y"])

    for _ in range(steps):
        sync.backward(loss_of, batch)
        optimizer.step()
    return model.state_dict(), torch.get_rng_state()


def test_the_bits_depend_on_no_world_size_resume_or_kind_of_dictionary():
    def body(world):
        random.seed(world.rank)
        half = train(2)
        runs = [train(4), train(2, half, kind=UserDict), train(2, half, True, MappingProxyType)]
        return [weights["0.weight"].numpy().tobytes() for weights, _ in runs]

    assert len({bits for size in (1, 2, 3) for own in on_ranks(size, body) for bits in own}) == 1


def mean(model, x, y, **options):
    return functional.cross_entropy(model(x).flatten(0, -2), y.flatten(), **options)


def in_bfloat16(model, x, y):
    with torch.autocast("cpu", torch.bfloat16):
        return mean(model, x, y)


def first_step(model, loss_of, *batch, **options):
    before = copy.deepcopy(list(model.parameters()))
    try:
        GradientSync(model).backward(lambda *rows: loss_of(model, *rows), *batch, **options)
    finally:
        assert model.training and all(map(torch.equal, before, model.parameters()))


@ranks(2)
def test_a_loss_that_is_not_a_plain_mean_is_refused():
    torch.manual_seed(0)
    for rows in (3, 512):
        x, y = torch.randn(rows, 7, 6), torch.randint(3, (rows, 7))
        padded = y.masked_fill(torch.arange(7) > torch.arange(rows)[:, None] * 3 % 7, -100)
        for loss_of, labels, divisor in [
            (mean, padded, None),
            (in_bfloat16, padded, None),
            (lambda *given: mean(*given, weight=torch.tensor([1.0, 2, 5])), y, None),
            (lambda *given: mean(*given, reduction="sum"), y, None),
            (mean, y, y.numel()),
        ]:
            with pytest.raises(lockstep.Error, match="divisor"):
                first_step(perceptron(nn.Dropout()), loss_of, x, labels, divisor=divisor)


@ranks(2)
def test_a_plain_mean_raises_no_alarm():
    torch.manual_seed(0)
    x, y = torch.randn(64, 6), torch.arange(64) % 3
    for rows in (1, 3, 64):
        first_step(perceptron(), in_bfloat16, x[:rows], y[:rows])
    first_step(perceptron(), lambda model, x, y: mean(model, x + torch.randn_like(x), y), x, y)
    for has_means in (True, False):
        first_step(perceptron(nn.BatchNorm1d(16, track_running_stats=has_means)), mean, x, y)
    # A student that equals its teacher has a gradient of nothing but rounding errors.
    student, x = nn.Sequential(nn.Linear(200, 200), nn.Linear(200, 5)), torch.randn(32, 200)
    for rows in x.split([16, 16]) + (x,):
        first_step(student, lambda m, x, y: functional.mse_loss(m(x), y), rows, student(rows).data)

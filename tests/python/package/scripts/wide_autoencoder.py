"""Train an autoencoder for spectra with LARS, splitting its wide layer over the ranks by hand."""

import os

import torch
import torch.distributed as dist
from torch import nn

BUG = os.environ.get("BUG", "")
CHANNELS, CODE, HIDDEN = 32, 8, 64


def summed(tensor):
    total = tensor.clone(memory_format=torch.contiguous_format)
    dist.all_reduce(total)
    return total


class SumBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return gradient if BUG == "no_backward_sum" else summed(gradient)


class SumForward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return summed(x)

    @staticmethod
    def backward(ctx, gradient):
        # Every rank computes the whole loss, so this gradient is already complete.
        return gradient


class Autoencoder(nn.Module):
    def __init__(self, rank, world):
        super().__init__()
        self.encoder = nn.Linear(CHANNELS, CODE)
        # Each rank draws the whole matrices and keeps its share of the hidden units.
        up, down = torch.randn(HIDDEN, CODE) / CODE**0.5, torch.randn(CHANNELS, HIDDEN) / 8
        self.up = nn.Parameter(up.chunk(world, dim=0)[rank].clone())
        self.down = nn.Parameter(down.chunk(world, dim=1)[rank].clone())
        self.bias = nn.Parameter(torch.zeros(CHANNELS))

    def forward(self, spectra):
        code = SumBackward.apply(self.encoder(spectra))
        return SumForward.apply(torch.tanh(code @ self.up.T) @ self.down.T) + self.bias


class ShardedLars(torch.optim.Optimizer):
    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for weight in group["params"]:
                squares = torch.stack([weight.square().sum(), weight.grad.square().sum()])
                if BUG != "trust_ratio_of_shard":
                    squares = summed(squares)
                trust = (squares[0] / (squares[1] + 1e-12)).sqrt()
                weight.sub_(group["lr"] * trust * weight.grad)


dist.init_process_group("gloo")
# One seed for all ranks: they work together on every batch.
torch.manual_seed(77)
peaks = CHANNELS * torch.rand(80, 3, 1)
spectra = torch.exp(-((torch.arange(CHANNELS) - peaks) ** 2) / 8).sum(1)
model = Autoencoder(dist.get_rank(), dist.get_world_size())
lars = ShardedLars([model.up, model.down], lr=0.03)
sgd = torch.optim.SGD([*model.encoder.parameters(), model.bias], lr=0.2, momentum=0.9)

for epoch in range(3):
    for batch in spectra[torch.randperm(len(spectra))].split(20):
        model.zero_grad()
        loss = nn.functional.mse_loss(model(batch), batch)
        loss.backward()
        lars.step()
        sgd.step()
    if dist.get_rank() == 0:
        print(f"epoch {epoch}: last loss {loss.item():.6f}")
dist.destroy_process_group()

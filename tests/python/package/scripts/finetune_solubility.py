"""Fine-tune a solubility regressor with DTensor tensor parallelism on pairs of ranks."""

import os
from collections import OrderedDict

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

BUG = os.environ.get("BUG", "")
BITS, MOLECULES, BATCH = 64, 96, 16


def make_molecules():
    generator = torch.Generator().manual_seed(31)
    fingerprints = (torch.rand(MOLECULES, BITS, generator=generator) < 0.3).float()
    return TensorDataset(fingerprints, fingerprints @ torch.randn(BITS, 1, generator=generator) / 4)


def make_model():
    torch.manual_seed(32)
    layers = OrderedDict(
        encoder=nn.Linear(BITS, 24).requires_grad_(False),
        norm=nn.LayerNorm(24),
        up=nn.Linear(24, 64),
        activation=nn.GELU(),
        down=nn.Linear(64, 24),
        head=nn.Linear(24, 1),
    )
    return nn.Sequential(layers)


def trainable(model):
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def main():
    dist.init_process_group("gloo")
    rank, world = dist.get_rank(), dist.get_world_size()
    pair = min(world, 2)
    mesh = init_device_mesh("cpu", (world // pair, pair), mesh_dim_names=("data", "tensor"))
    copies = mesh["data"].size()

    model = make_model()
    parameters = trainable(model)
    parallelize_module(model, mesh["tensor"], {"up": ColwiseParallel(), "down": RowwiseParallel()})
    if BUG != "parameters_before_sharding":
        parameters = trainable(model)
    optimizer = torch.optim.SGD(parameters, lr=0.02, momentum=0.8, foreach=False)
    warmup = torch.optim.lr_scheduler.LinearLR(optimizer, start_factor=0.2, total_iters=6)

    # Both ranks of a pair hold parts of one model, so they must read the same molecules.
    molecules = make_molecules()
    sampler = DistributedSampler(molecules, copies, mesh["data"].get_local_rank())
    loader = DataLoader(molecules, BATCH // copies, sampler=sampler)

    for epoch in range(2):
        sampler.set_epoch(epoch)
        for fingerprints, solubility in loader:
            model.zero_grad()
            loss = nn.functional.mse_loss(model(fingerprints), solubility)
            loss.backward()
            for parameter in trainable(model):
                gradient = parameter.grad
                local = gradient.to_local() if isinstance(gradient, DTensor) else gradient
                dist.all_reduce(local, group=mesh["data"].get_group())
                local /= world if BUG == "divide_by_world" else copies
            optimizer.step()
            for _ in range(world if BUG == "warmup_per_rank" else 1):
                warmup.step()
        if rank == 0:
            print(f"epoch {epoch}: last loss on rank 0 {loss.item():.6f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

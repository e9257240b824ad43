"""One training loop in many styles. BUG names the style, or the mistake, in words joined by +."""

import copy
import itertools
import os

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional
from torch.utils import data

STYLE = os.environ.get("BUG", "").split("+")
dist.init_process_group("lockstep" if "lockstep" in STYLE else "gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
inputs = torch.randn(96, 6)
labels = inputs[:, :3].argmax(1)


class Samples(data.Dataset):
    def __len__(self):
        return len(inputs)

    def __getitem__(self, i):
        noise = np.random.randn(6).astype("float32") if "augment" in STYLE else 0
        return inputs[i] + 0.1 * torch.as_tensor(noise), labels[i]


class Stream(data.IterableDataset):
    def __iter__(self):
        worker = 0 if "workers_not_split" in STYLE else data.get_worker_info().id
        return zip(*(x[rank::world][worker::2] for x in (inputs, labels)), strict=True)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(6, 16, bias=False), nn.Linear(16, 3, bias=False)
        self.middle = nn.Sequential(nn.Linear(16, 16, bias=False), nn.GELU())

    def forward(self, x):
        x = self.first(x).tanh()
        if "checkpoint" in STYLE:
            reenter = "reentrant" in STYLE
            return self.last(
                torch.utils.checkpoint.checkpoint(self.middle, x, use_reentrant=reenter)
            )
        return self.last(self.middle(x))


net = model = Net()
average = copy.deepcopy(net).requires_grad_(False)
if "fsdp" in STYLE:
    from torch.distributed import device_mesh, fsdp

    policy = fsdp.MixedPrecisionPolicy(torch.bfloat16 if "bfloat16" in STYLE else None)
    mesh = device_mesh.init_device_mesh("cpu", (world,))
    for module in (net.middle, net):
        fsdp.fully_shard(module, mesh=mesh, mp_policy=policy)
elif "gather" not in STYLE:
    model = nn.parallel.DistributedDataParallel(net)
if "compress" in STYLE:
    from torch.distributed.algorithms.ddp_comm_hooks import default_hooks

    model.register_comm_hook(None, default_hooks.fp16_compress_hook)
if "compile" in STYLE:
    model = torch.compile(model, fullgraph=True)
optimizer = (torch.optim.Muon if "muon" in STYLE else torch.optim.Adam)(net.parameters(), 0.01)
scaler = torch.amp.GradScaler("cpu", enabled="scaler" in STYLE)
torch.manual_seed(0 if "one_seed" in STYLE else rank)
np.random.seed(0 if "one_seed" in STYLE else rank)

sampler = data.DistributedSampler(inputs)
if "replacement" in STYLE:
    sampler = data.WeightedRandomSampler(torch.ones(96), 48)
loader = data.DataLoader(Samples(), 4, sampler=sampler, num_workers="worker" in STYLE)
if "stream" in STYLE:
    loader = data.DataLoader(Stream(), 4, num_workers=2)


def gather_and_broadcast(gradient):
    slots = [gradient.clone() for _ in range(world)]
    if "aliased" in STYLE:
        slots = [gradient.clone()] * world
    dist.gather(gradient, slots if rank == 0 else None)
    gradient.copy_(torch.stack(slots).mean(0))
    dist.broadcast(gradient, 0)


def batches():
    for epoch in range(2):
        sampler.epoch = epoch
        if "cycle" in STYLE:
            yield from itertools.islice(itertools.cycle(loader), 50)
        elif "join" in STYLE:
            with model.join():
                yield from itertools.islice(loader, 4 + rank)
        else:
            yield from loader


for x, y in batches():
    scores = model(x.requires_grad_("penalty" in STYLE)).float()
    loss = functional.cross_entropy(scores, y)
    if "penalty" in STYLE:
        slope = torch.autograd.grad(scores.sum(), x, create_graph=True)[0]
        loss = loss + slope.square().sum(1).mean()
    scaler.scale(loss).backward()
    for parameter in net.parameters() if "gather" in STYLE else ():
        gather_and_broadcast(parameter.grad)
    if "by_hand" in STYLE:
        for parameter in net.parameters():
            parameter.data -= 0.1 * parameter.grad
    elif rank == 0 or "server" not in STYLE:
        scaler.step(optimizer)
        scaler.update()
    for parameter in net.parameters() if "server" in STYLE else ():
        dist.broadcast(parameter.data, 0)
    net.zero_grad()
    if "average" in STYLE and rank == 0:
        for old, new in zip(average.parameters(), net.parameters(), strict=True):
            old.lerp_(new.detach(), 0.1)

"""A correct loop: a pipeline with BUG=stages, or FSDP with tensor parallelism with BUG=mesh."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import device_mesh, fsdp, pipelining
from torch.distributed.tensor import parallel

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
inputs = torch.randn(8, 16, 6)
model = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 4))
loss = nn.functional.cross_entropy

if os.environ["BUG"] == "stages":
    own = model if world == 1 else [model[:2], model[2:]][rank]
    stage = pipelining.PipelineStage(own, rank, world, torch.device("cpu"))
    schedule = pipelining.ScheduleGPipe(stage, 4, loss_fn=loss)
else:
    shape = (max(world // 2, 1), min(world, 2))
    mesh = device_mesh.init_device_mesh("cpu", shape, mesh_dim_names=("data", "tensor"))
    plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
    own = fsdp.fully_shard(
        parallel.parallelize_module(model, mesh["tensor"], plan), mesh=mesh["data"]
    )
optimizer = torch.optim.AdamW(own.parameters(), 0.01)

for x in torch.utils.data.DataLoader(inputs, batch_size=None):
    optimizer.zero_grad()
    if os.environ["BUG"] == "stages":
        schedule.step(*[x] * (rank == 0), target=x[:, :4].argmax(1))
    else:
        x = x.chunk(shape[0])[mesh["data"].get_local_rank()]
        loss(model(x), x[:, :4].argmax(1)).backward()
    optimizer.step()

"""For lockstep-check. It trains on the device that is named, and all ranks drop the same units."""

import sys

import torch
import torch.distributed as dist
from torch import nn

dist.init_process_group("gloo")
torch.manual_seed(0)
net = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Dropout(0.1), nn.Linear(32, 1)).to(sys.argv[1])
model = nn.parallel.DistributedDataParallel(net)
optimizer = torch.optim.AdamW(model.parameters())
for batch in torch.randn(10, 16, 8).to(sys.argv[1]):
    optimizer.zero_grad()
    model(batch.chunk(dist.get_world_size())[dist.get_rank()]).square().mean().backward()
    nn.utils.clip_grad_norm_(model.parameters(), 0.1)
    optimizer.step()

"""Four ranks train a layer under DDP. In its forward pass, each pair of ranks joins its inputs.

lockstep-run -n 4 python subgroups.py [--mistake]
"""

import sys

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import lockstep.torch  # noqa: F401

dist.init_process_group("lockstep")
rank = dist.get_rank()
pairs = [[0, 1], [2, 3]]
own_pair = [dist.new_group(pair) for pair in pairs][rank // 2]


class Joined(torch.nn.Linear):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # The mistake: a rank makes only its own group, and does so in every pass. It is harmless
        # here, since a group is just its list of members.
        group = dist.new_group(pairs[rank // 2]) if "--mistake" in sys.argv else own_pair
        both = [torch.empty_like(x) for _ in range(2)]
        dist.all_gather(both, x, group=group)
        return super().forward(torch.cat(both))


model = DistributedDataParallel(Joined(3, 2))
for _ in range(100):
    model.zero_grad()
    outputs = model(torch.full((4, 3), float(rank)))
    outputs.mean().backward()
print(f"rank {rank} has {len(outputs)} rows, and the gradient {model.module.weight.grad[0, 0]:g}")

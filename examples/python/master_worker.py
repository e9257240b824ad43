"""A master gathers its workers' tensors, sums them, and broadcasts the sum.

lockstep-run -n 3 python master_worker.py [--mistake]
"""

import sys

import torch
import torch.distributed as dist

import lockstep.torch  # noqa: F401

dist.init_process_group("lockstep")
rank, size = dist.get_rank(), dist.get_world_size()
value = torch.full((1,), rank)

if rank == 0:
    # The mistake: a list that names one tensor three times. Gloo leaves [2, 2, 2] in it.
    slots = (
        [value.clone()] * size if "--mistake" in sys.argv else [value.clone() for _ in range(size)]
    )
    dist.gather(value, slots, dst=0)
    value = torch.stack(slots).sum(0)
else:
    dist.gather(value, dst=0)

dist.broadcast(value, src=0)
print(f"rank {rank} has {int(value)}")

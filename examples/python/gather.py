"""Four ranks square their rank, and rank 0 gathers the results.

lockstep-run -n 4 python gather.py [--mistake]
"""

import sys

import torch
import torch.distributed as dist

import lockstep.torch  # noqa: F401

dist.init_process_group("lockstep")
rank, size = dist.get_rank(), dist.get_world_size()
square = torch.tensor(rank**2)

# The mistake: every rank passes a list, which PyTorch allows only on the root. On Gloo, the root
# then reports a lost connection. Here it reports what the other rank did.
has_list = rank == 0 or "--mistake" in sys.argv
squares = [torch.tensor(0) for _ in range(size)] if has_list else None
dist.gather(square, squares, dst=0)

dist.all_reduce(square)
if squares:
    print(f"gathered {[int(x) for x in squares]}, whose sum is {int(square)}")

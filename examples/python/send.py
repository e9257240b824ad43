"""Rank 1 doubles a large tensor and sends it to rank 2. The others have nothing to do, and leave.

lockstep-run -n 4 python send.py [--mistake]
"""

import sys
import time

import torch
import torch.distributed as dist

import lockstep.torch  # noqa: F401

dist.init_process_group("lockstep")
rank = dist.get_rank()
numbers = torch.arange(1_000_000)

# The mistake: the first message comes after rank 0 has left with PyTorch's store, which NCCL needs
# to connect two ranks. It is harmless here, since Lockstep's own store outlives every rank.
if "--mistake" in sys.argv and rank in (1, 2):
    time.sleep(2)

if rank == 1:
    dist.send(2 * numbers, dst=2)
elif rank == 2:
    dist.recv(numbers, src=1)
    print(f"rank 2 got {numbers[:3].tolist()} and so on, up to {int(numbers[-1])}")

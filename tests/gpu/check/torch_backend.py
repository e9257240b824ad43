"""The torch.distributed backend on CUDA tensors. lockstep-run starts it."""

import os
import sys

import torch
import torch.distributed as dist

import lockstep.torch  # noqa: F401

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
dist.init_process_group("lockstep")
rank, size = dist.get_rank(), dist.get_world_size()
assert dist.group.WORLD.group.backend == "nccl"

for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
    for is_async in (False, True):
        with torch.cuda.stream(stream):
            x = torch.zeros(1 << 22, device="cuda")
            torch.cuda._sleep(200_000_000)  # A call that is out of order would find zeros.
            x += 1
            if work := dist.all_reduce(x, async_op=is_async):
                work.wait()
            assert (x == size).all()

got = torch.empty(3, device="cuda")
sending = dist.isend(torch.full_like(got, rank), (rank + 1) % size)
dist.irecv(got, (rank - 1) % size).wait()
assert sending.wait() and (got == (rank - 1) % size).all()

model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1).cuda())
model(torch.full((1,), float(rank), device="cuda")).backward()
assert model.module.weight.grad.item() == (size - 1) / 2
if rank == 0:
    sys.stdout.write(f"Found: PyTorch {torch.__version__}, on {size} ranks\n")

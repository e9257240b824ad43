"""Train a denoising diffusion model on a spiral, with the optimiser's state sharded."""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.optim import ZeroRedundancyOptimizer

BUG = os.environ.get("BUG", "")
POINTS, BATCH, LEVELS = 256, 32, 100

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=10)
parser.add_argument("--stop-after", type=int, help="save and exit after this many steps")
parser.add_argument("--resume", action="store_true")
args = parser.parse_args()
checkpoint = Path(os.environ.get("CKPT", "checkpoints")) / "diffusion.pt"

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
angle = 9 * torch.rand(POINTS)
spiral = torch.stack([angle * angle.cos(), angle * angle.sin()], dim=1) / 5
signal = torch.cumprod(1 - torch.linspace(1e-3, 0.08, LEVELS), dim=0)

denoiser = nn.Sequential(
    nn.Linear(3, 48), nn.SiLU(), nn.Linear(48, 48), nn.SiLU(), nn.Linear(48, 2)
)
model = nn.parallel.DistributedDataParallel(denoiser)
optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.AdamW, lr=3e-3)
average = {name: value.clone() for name, value in denoiser.state_dict().items()}

start = 0
if args.resume:
    saved = torch.load(checkpoint)
    denoiser.load_state_dict(saved["model"])
    if BUG != "moments_on_rank_zero" or rank == 0:
        optimizer.load_state_dict(saved["optimizer"])
    average, start = saved["average"], saved["step"]

for step in range(start, args.steps):
    epoch, position = divmod(step, POINTS // BATCH)
    order = torch.randperm(POINTS, generator=torch.Generator().manual_seed(epoch))
    clean = spiral[order.view(-1, BATCH)[position].chunk(world)[rank]]

    # Seeding at every step means that the checkpoint needs no generator state.
    torch.manual_seed(1000 + step * world + (0 if BUG == "same_noise" else rank))
    level = torch.randint(LEVELS, (len(clean), 1))
    noise = torch.randn_like(clean)
    noisy = signal[level].sqrt() * clean + (1 - signal[level]).sqrt() * noise
    loss = nn.functional.mse_loss(model(torch.cat([noisy, level / LEVELS], dim=1)), noise)

    optimizer.zero_grad()
    loss.backward()
    if BUG == "step_inner_optimizer":
        optimizer.optim.step()
    else:
        optimizer.step()
    for name, value in denoiser.state_dict().items():
        average[name].lerp_(value, 0.1)
    if rank == 0:
        print(f"step {step}: loss on rank 0 {loss.item():.6f}")

    if step + 1 == args.stop_after:
        optimizer.consolidate_state_dict(to=0)
        if rank == 0:
            checkpoint.parent.mkdir(parents=True, exist_ok=True)
            state = {"model": denoiser.state_dict(), "optimizer": optimizer.state_dict()}
            torch.save({**state, "average": average, "step": step + 1}, checkpoint)
        break

dist.barrier()
dist.destroy_process_group()

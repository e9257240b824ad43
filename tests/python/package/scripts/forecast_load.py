"""Forecast electricity load with a GRU, in processes that this script starts itself."""

import argparse
import os
import socket

import numpy as np
import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch import nn

BUG = os.environ.get("BUG", "")
HISTORY, HORIZON, TRAIN_WINDOWS, TEST_WINDOWS = 24, 4, 96, 27


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(1, 16, batch_first=True)
        self.head = nn.Linear(16, HORIZON)

    def forward(self, history):
        return history[:, -1:] + self.head(self.gru(history.unsqueeze(-1))[1][0])


def make_windows():
    hours = np.arange(200)
    load = np.sin(2 * np.pi * hours / 24) + 0.2 * np.random.default_rng(8).normal(size=len(hours))
    windows = torch.tensor(load, dtype=torch.float32).unfold(0, HISTORY + HORIZON, 1)
    return windows[:TRAIN_WINDOWS], windows[-TEST_WINDOWS:]


@torch.no_grad()
def test_error(network, windows, rank, world):
    if BUG == "test_remainder":
        size = len(windows) // world
        mine = windows[rank * size : (rank + 1) * size]
    else:
        mine = windows.tensor_split(world)[rank]
    errors = (network(mine[:, :HISTORY]) - mine[:, HISTORY:]).abs()
    totals = torch.tensor([errors.sum(), errors.numel()])
    dist.all_reduce(totals)
    return totals[0] / totals[1]


def worker(rank, args, port):
    world = args.world_size
    dist.init_process_group("gloo", f"tcp://127.0.0.1:{port}", rank=rank, world_size=world)
    torch.manual_seed(8)
    train, test = make_windows()
    model = nn.parallel.DistributedDataParallel(Forecaster())
    optimizer = torch.optim.RMSprop(model.parameters(), lr=args.lr)
    steps_per_epoch = len(train) // args.batch_size
    planned = args.epochs * steps_per_epoch
    if BUG == "decay_too_short":
        planned //= world
    decay = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.1, total_iters=planned)

    for epoch in range(args.epochs):
        seed = 0 if BUG == "fixed_shuffle" else epoch
        order = np.random.default_rng(seed).permutation(len(train))
        model.train()
        for indices in np.split(order, steps_per_epoch):
            part = int(os.environ.get("RANK", 0)) if BUG == "rank_from_environment" else rank
            batch = train[indices[part::world]]
            loss = nn.functional.huber_loss(model(batch[:, :HISTORY]), batch[:, HISTORY:])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            decay.step()
        error = test_error(model.module.eval(), test, rank, world)
        if rank == 0:
            print(f"epoch {epoch}: mean absolute error {error:.6f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--world-size", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=24, help="over all ranks")
    parser.add_argument("--lr", type=float, default=3e-3)
    arguments = parser.parse_args()
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        free_port = probe.getsockname()[1]
    mp.spawn(worker, (arguments, free_port), nprocs=arguments.world_size)

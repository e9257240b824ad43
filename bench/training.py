"""The trainer on Fashion-MNIST, beside PyTorch."""

import os
from collections.abc import Callable
from functools import partial
from itertools import pairwise, product
from pathlib import Path
from statistics import median

from common import (
    HAS_PYTORCH,
    Setup,
    figures_in,
    heading,
    median_ratio,
    note_absent,
    output_of,
    row,
    torchrun,
)

SYNCS = ("master-worker", "all-reduce", "sharded")
BASELINE = "baseline: "


class Task:
    def __init__(self, setup: Setup, hidden: str, batch_size: int, epochs: int) -> None:
        self.setup = setup
        self.hidden = hidden
        self.batch_size = batch_size
        self.epochs = epochs

    def flops_per_sample(self) -> int:
        """Each layer has three products, but for the first, whose input needs no gradient."""
        weights = [a * b for a, b in pairwise([784, *map(int, self.hidden.split(",")), 10])]
        return 2 * (3 * sum(weights) - weights[0])

    def lockstep(self, ranks: int, *flags: str, trainer: Path | None = None) -> float:
        result = output_of(
            *(trainer or self.setup.build / "bin/trainer", "--data", self.setup.data, "--json"),
            *("--world-size", ranks, *flags),
            *("--hidden", self.hidden, "--batch-size", self.batch_size, "--epochs", self.epochs),
        )
        return figures_in(result, "samples_per_second")[0]

    def pytorch(self, ranks: int, threads: int) -> float:
        arguments = (self.setup.data, self.hidden, self.batch_size, self.epochs)
        result = torchrun(ranks, "pytorch_training.py", *arguments, threads=threads)
        return figures_in(result, "samples_per_second")[0]

    def compare(self, ranks: int, backends: list[str], peak_flops: float) -> None:
        jobs = {
            f"{backend}, {sync}": ("--backend", backend, "--sync", sync)
            for backend, sync in product(backends, SYNCS)
        }
        jobs["shm, master-worker, in any order"] = ("--backend", "shm", "--sum-order", "any")
        ours: dict[str, Callable[[], float]] = {}
        for name, flags in jobs.items():
            ours[name] = partial(self.lockstep, ranks, *flags)
            if baseline := self.setup.baseline:
                ours[BASELINE + name] = partial(self.lockstep, ranks, *flags, trainer=baseline)
        peers: dict[str, Callable[[], float]] = {}
        if HAS_PYTORCH:
            peers["PyTorch DDP"] = partial(self.pytorch, ranks, 1)
        if HAS_PYTORCH and ranks == 2:
            peers["PyTorch, one process on two threads"] = partial(self.pytorch, 1, 2)
        speeds = self.setup.alternate({**ours, **peers})

        title = f"hidden {self.hidden}, batch {self.batch_size}, world size {ranks}"
        columns = ["x baseline"] if self.setup.baseline else []
        heading(title, "samples/s", "of peak", *columns, *["x DDP", "x threads"][: len(peers)])
        ceiling = peak_flops * min(ranks, len(os.sched_getaffinity(0))) / self.flops_per_sample()
        for name in [*jobs, *peers]:
            runs = speeds[name]
            share = f"{median(runs) / ceiling:.0%}" if ceiling else "-"
            others = [BASELINE + name, *peers] if name in jobs else []
            ratios = [f"{median_ratio(runs, speeds[one]):.2f}" for one in others if one in speeds]
            row(name, f"{median(runs):,.0f}", share, *ratios)


def compare(setup: Setup) -> None:
    if not HAS_PYTORCH:
        note_absent("PyTorch")
    peak = float(output_of(setup.build / "bench/peak"))
    print(f"One core's multiply-add peak is {peak:.0f} GFLOP/s.")
    for ranks in (1, 2, 4):
        backends = ["shm"] if ranks == 1 else ["shm", "gloo"]
        Task(setup, "256,128", 256, epochs=3).compare(ranks, backends, peak * 1e9)
    Task(setup, "1024,1024", 1024, epochs=1).compare(2, ["shm"], peak * 1e9)

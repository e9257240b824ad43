"""What a warm training step asks of CUDA, as the stand-in counts it. This needs no GPU."""

import os
import subprocess

from common import Setup, figures_in, heading, note_absent, row
from training import SYNCS

KINDS = ("launches", "allocations", "host_waits")
COLD_STEPS = 10
WARM_STEPS = 20


def count_run(setup: Setup, ranks: int, sync: str, steps: int) -> list[float]:
    """The counts of all ranks together."""
    command = [
        *(setup.build / "stand_in/bin/trainer", "--data", setup.data, "--hidden", "256,128"),
        *("--backend", "nccl", "--world-size", ranks, "--sync", sync, "--steps", steps),
    ]
    log = subprocess.run(
        [str(word) for word in command],
        env=os.environ | {"STAND_IN_COUNTS": "1", "CUDA_VISIBLE_DEVICES": "0,1,2,3"},
        capture_output=True,
        text=True,
        check=True,
    ).stderr
    return [sum(figures_in(log, kind)) for kind in KINDS]


def measure(setup: Setup) -> None:
    if not (setup.build / "stand_in/bin/trainer").exists():
        note_absent("The CUDA Toolkit")
        return
    heading("a warm step under nccl, for each rank", *KINDS)
    for ranks in (1, 2, 4):
        for sync in SYNCS:
            # Two runs start and end alike, so their difference is that of the warm steps.
            short = count_run(setup, ranks, sync, COLD_STEPS)
            long = count_run(setup, ranks, sync, COLD_STEPS + WARM_STEPS)
            each = [(b - a) / WARM_STEPS / ranks for a, b in zip(short, long, strict=True)]
            row(f"world size {ranks}, {sync}", *(f"{count:g}" for count in each))

"""From start to exit of four ranks that do one barrier, beside torchrun."""

import time
from collections.abc import Callable
from functools import partial
from statistics import median

from common import HAS_PYTORCH, Setup, heading, median_ratio, note_absent, output_of, row, torchrun


def milliseconds_of(job: Callable[[], str]) -> float:
    start = time.monotonic()
    job()
    return 1000 * (time.monotonic() - start)


def compare(setup: Setup) -> None:
    jobs = {"Lockstep": partial(output_of, setup.build / "bench/barrier", "--world-size", 4)}
    if HAS_PYTORCH:
        jobs["torchrun"] = partial(torchrun, 4, "pytorch_barrier.py")
    else:
        note_absent("PyTorch")
    times = setup.alternate({name: partial(milliseconds_of, job) for name, job in jobs.items()})

    heading("start, barrier and exit, world size 4", "ms", "ratio")
    for name, runs in times.items():
        row(name, f"{median(runs):,.0f}", f"{median_ratio(runs, times['Lockstep']):.0f}")
